"""A graph prior, under which phenotypes that share members have similar effects."""

import numpy as np
import scipy.linalg

from ... import _kernels as kernels
from ..._blocks import Blocks
from ..._kernels import Rows
from ..._model import find_members
from ..._types import Floats

N_DIRECTIONS = 24  # of the embedding
DEGREE_REGULARISER = 0.2  # of the mean degree, added to each so that rare phenotypes do not lead


def similarity_precision(loadings: Blocks[Rows]) -> Floats:
    """Return (I + Z Zᵀ)⁻¹, where Z is a spectral embedding of who shares members with whom."""
    shared = kernels.mirror(loadings.sum(_shared_members))
    np.fill_diagonal(shared, 0)
    rank = len(shared)
    degrees = shared.sum(axis=1)
    if not degrees.any():
        return np.eye(rank)
    degrees += DEGREE_REGULARISER * degrees.mean()
    scales = degrees**-0.5
    values, vectors = scipy.linalg.eigh(
        shared * scales * scales[:, None],
        subset_by_index=(max(rank - N_DIRECTIONS - 1, 0), rank - 1),
    )
    # The leading eigenvector, which is last, only says how common each phenotype is.
    # A constant takes its place.
    embedding = (vectors * values.clip(min=0) * scales[:, None])[:, :-1]
    embedding /= np.sqrt(np.average((embedding**2).sum(axis=1), weights=degrees)) or 1
    embedding = np.column_stack([embedding, np.ones(rank)])
    # Woodbury's identity inverts only a matrix as small as the embedding is wide.
    inner = np.eye(embedding.shape[1]) + embedding.T @ embedding
    return np.eye(rank) - embedding @ np.linalg.solve(inner, embedding.T)


def _shared_members(loadings: Rows) -> Floats:
    """Count the members that each two phenotypes share. A member of n counts 1 / (n − 1)."""
    members = Rows.from_sparse(find_members(loadings))
    return kernels.gram(members, 1 / np.maximum(np.diff(members.indptr) - 1, 1), 1)
