"""A reviewer's edits, carried over to a second model so that they can be tested.

The phenotypes that were reviewed had seen every label. Defining them again, without some patients,
would flatter the test on those. So the second model finds its own, and gets only the edits.
"""

from dataclasses import dataclass
from itertools import compress
from typing import Any, Self

import numpy as np
from scipy.sparse import csc_array

from .._blocks import Local
from .._estimators import Supervised
from .._model import Model, Vocabulary
from .._solvers import Records, fit_model
from ._meeting import find_twins, weights_on


@dataclass(frozen=True)
class Edits:
    codes: list[tuple[str, Any]]  # by which the others are numbered
    defined: list[frozenset[int]]
    discovered: csc_array  # (codes, phenotypes): those of a fit without definitions

    @classmethod
    def find(cls, estimator: Supervised, records: Records) -> Self:
        vocabulary = Vocabulary.of(records.tensor)
        codes = vocabulary.all_codes
        model = estimator.model_
        free = fit_model(
            Local(records), vocabulary, estimator._fitted_tasks(), estimator._settings()
        )
        defined = _list_code_sets(weights_on(codes, model))[: model.record.n_defined]
        return cls(codes, defined, weights_on(codes, free.model))

    def apply(self, refit: Model) -> dict[str, frozenset[int]]:
        """Return the second model's definitions. A list from elsewhere is taken as it is."""
        discovered = _list_code_sets(self.discovered)
        kept = set(discovered).intersection(self.defined)
        definitions = self.defined
        if 2 * len(kept) > len(self.defined):
            weights = weights_on(self.codes, refit)
            keeps_most = 2 * len(kept) > len(discovered)  # and so would keep one without a twin
            twins = find_twins(weights, self.discovered)
            is_kept = [discovered[twin] in kept if twin >= 0 else keeps_most for twin in twins]
            edited = [codes for codes in self.defined if codes not in kept]
            definitions = [*edited, *compress(_list_code_sets(weights), is_kept)]
        return {f"defined {n}": codes for n, codes in enumerate(dict.fromkeys(definitions))}


def _list_code_sets(weights: csc_array) -> list[frozenset[int]]:
    return [
        frozenset(codes.tolist()) for codes in np.split(weights.indices, weights.indptr[1:])[:-1]
    ]
