"""Matching the labels of one mode between two sources."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def positions_of(wanted: ArrayLike, known: ArrayLike) -> NDArray[np.intp]:
    """Return where each wanted label stands among the known ones, or -1.

    Labels are compared as text, so 250 from a frame finds "250" from a file.
    """
    position = {text: i for i, text in enumerate(texts(known))}
    return np.array([position.get(text, -1) for text in texts(wanted)], dtype=np.intp)


def checked_labels(labels: ArrayLike, size: int, mode: str) -> NDArray:
    """Return a read-only copy of one mode's labels, which must name each index once."""
    array = np.array(labels)
    if array.shape != (size,):
        raise ValueError(f"Mode {mode!r} has size {size}, but its labels have shape {array.shape}.")
    repeated = np.flatnonzero(positions_of(array, array) != np.arange(size))
    if len(repeated):
        raise ValueError(f"Mode {mode!r} has the label {str(array[repeated[0]])!r} more than once.")
    array.flags.writeable = False
    return array


def texts(labels: ArrayLike) -> list[str]:
    """Return the text by which each label is matched."""
    # A frame turns whole-number codes into floats as soon as it has held one missing value.
    return [
        str(int(label) if isinstance(label, float) and label.is_integer() else label)
        for label in np.asarray(labels).tolist()
    ]
