"""What stays the same while dense phenotypes are fitted, and what changes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from ..._blocks import Blocks
from ..._model import Counting, Vocabulary
from ..._types import Floats, Mask
from ..core.log import Log
from ..core.settings import Settings
from ..heads.supervision import Supervision
from .regulariser import Regulariser
from .shard import Shard, convert_loadings, poisson_term, project_loadings

# Events added to each projected loading. They make it unique, and smooth in the code factors.
PROJECTION_PRIOR = 0.1
WARM_START_CYCLES = 10  # enough to project training patients, starting from their last loadings


class State(NamedTuple):
    """The parameters during a fit: the loadings, which are in the shards, and the code factors."""

    shards: Blocks[Shard]
    stack: Floats  # (codes, rank)

    @property
    def rank(self) -> int:
        return self.stack.shape[1]


@dataclass(frozen=True)
class Problem:
    """The data's summary and the settings of a dense fit, which no iteration changes."""

    settings: Settings
    regulariser: Regulariser
    n_patients: int
    n_nonzeros: int
    rng: np.random.Generator
    log: Log
    vocabulary: Vocabulary  # all that was declared, with the rare codes marked
    is_code_fitted: Sequence[Mask]  # by code mode, which codes have a row in the stack
    counting: Counting
    supervision: Supervision

    @property
    def projection_prior(self) -> float:
        return PROJECTION_PRIOR * self.regulariser.event_size

    def project(self, state: State) -> State:
        """Return the state with the loadings that its patients would get as new patients."""
        shards = state.shards.map(convert_loadings, state.rank, self.settings.quick_dtype)
        shards = shards.map(project_loadings, state.stack, self.projection_prior, WARM_START_CYCLES)
        return State(shards, state.stack)

    def measure_poisson(self, state: State) -> float:
        """Return the Poisson term per event, with each patient's loadings scaled to their events.

        The scaling takes out the priors' events, so that states with unlike priors can be compared.
        """
        total = state.shards.sum(partial(poisson_term, rescale=True), state.stack)
        return total / self.regulariser.n_events
