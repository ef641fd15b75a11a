"""How a batch of new patients is unlike the training ones."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .covariates import Covariate, is_far_above


class DriftWarning(UserWarning):
    """Some patients are unlike those that the model was fitted on."""


class Novelty(NamedTuple):
    """What is new to a model in some patients, as sums that add up across blocks."""

    n_patients: int  # with any event
    unknown_shares: float  # Σ over them of the share of their events that have an unknown code
    n_ignored: float  # events with a code that is not in the vocabulary at all
    n_events: float
    strangers: list[tuple[int, int, Counter[str]]]  # as `Covariate.strangers` gives them
    n_held: dict[str, int]  # by covariate

    def drifts(
        self,
        covariates: Sequence[Covariate],
        expected_share: float,
        unknown_codes: Callable[[], Counter[str]],
    ) -> list[str]:
        """Describe each sign that the whole batch is coded otherwise, or of another population."""
        pairs = zip(covariates, self.strangers, strict=False)
        found = [drift for covariate, counts in pairs if (drift := covariate.drift(*counts))]
        if is_far_above(self.unknown_shares, self.n_patients, expected_share):
            commonest = ", ".join(code for code, _ in unknown_codes().most_common(5))
            share = self.unknown_shares / self.n_patients
            found.append(
                f"On average {share:.0%} of a patient's events have a code that the model does not "
                f"know, where its training data would explain {expected_share:.0%}. The commonest "
                f"are {commonest}. Check the coding system and the roll-up."
            )
        return found

    def held(self) -> list[str]:
        return [
            f"For {count:,} patients, covariate {name!r} is too far outside its range in training, "
            "and is scored as the nearer end of that range."
            for name, count in self.n_held.items()
            if count
        ]
