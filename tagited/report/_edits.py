"""A reviewer's edits, carried over to a refit so that they can be tested.

The phenotypes that were reviewed had seen every label. Defining them again, without some patients,
would flatter the test on those. So the refit discovers phenotypes anew, and gets only the edits.
"""

from dataclasses import dataclass
from typing import Any, Self

from scipy.sparse import csc_array

from .._blocks import Local
from .._estimators import Supervised
from .._model import Model, Vocabulary
from .._solvers import Records, fit_model
from ._cooccurrence import align_weights, find_matches


@dataclass(frozen=True)
class Edits:
    """The phenotypes that a user defined, beside those of a fit without definitions."""

    codes: list[tuple[str, Any]]  # the other fields hold positions in this list
    defined: list[frozenset[int]]
    discovered: csc_array  # (codes, phenotypes)

    @classmethod
    def find(cls, estimator: Supervised, records: Records) -> Self:
        """Fit all the records without the definitions, to see what those changed."""
        vocabulary = Vocabulary.from_tensor(records.tensor)
        codes = vocabulary.all_codes
        model = estimator.model_
        fit = fit_model(
            Local(records), vocabulary, estimator._fitted_tasks(), estimator._settings()
        )
        defined = _list_code_sets(align_weights(model, codes))[: model.record.n_defined]
        return cls(codes, defined, align_weights(fit.model, codes))

    def apply(self, refit: Model) -> dict[str, frozenset[int]]:
        """Return the refit's definitions: the edited ones, and its matches of the unedited ones.

        If at most half of the definitions were discovered here, they come from elsewhere, and are
        taken as they are.
        """
        discovered = _list_code_sets(self.discovered)
        kept = set(discovered).intersection(self.defined)
        definitions = self.defined
        if 2 * len(kept) > len(self.defined):
            definitions = [codes for codes in self.defined if codes not in kept]
            weights = align_weights(refit, self.codes)
            matches = find_matches(weights, self.discovered)
            # A reviewer who kept most phenotypes would also have kept one that has no match.
            keeps_most = 2 * len(kept) > len(discovered)
            for codes, match in zip(_list_code_sets(weights), matches, strict=True):
                is_kept = keeps_most if match < 0 else discovered[match] in kept
                if is_kept:
                    definitions.append(codes)
        distinct = dict.fromkeys(definitions)
        return {f"defined {n}": codes for n, codes in enumerate(distinct)}


def _list_code_sets(weights: csc_array) -> list[frozenset[int]]:
    """Return the positions of each phenotype's codes, from weights, (codes, phenotypes)."""
    return list(map(frozenset, weights.T.tolil().rows))
