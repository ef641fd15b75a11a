import numpy as np
from numpy.typing import NDArray

from .._rows import Rows

def merge(
    excess: Rows,
    profiles: NDArray,
    weighted_risks: NDArray,
    precisions: NDArray,
    sizes: NDArray,
    rule: dict[str, float],
    clusters: NDArray[np.int32],
) -> None: ...
