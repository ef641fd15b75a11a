"""The unsupervised estimator."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from .._blocks import Blocks
from .._tensor import as_tensor
from .decomposition import Decomposition, unlabelled_shard
from .privacy import Records, surveyed
from .vocabulary import Vocabulary


class PoissonCP(Decomposition):
    """Nonnegative CP decomposition of a count tensor by Poisson likelihood.

    Parameters
    ----------
    n_components : int
        The number of phenotypes, the background included if there is one.
    solver : "auto" or "mu"
        "auto" searches for a good optimum and updates all modes in one pass. "mu" is CP-APR with
        multiplicative updates, for comparison with other tools.
    init : one matrix per mode, optional
        A start, with weights of 1. It takes the place of the search.
    max_iter : int
        The limit on outer iterations in each stage of the fit.
    max_inner_iter : int
        The passes in one outer iteration; for "mu", the updates of each mode.
    tol : float
        "auto" stops when a pass gains less than this per event, and "mu" when the KKT conditions
        hold to within it.
    min_weight : float, or one per code mode
        If above 0, each code's weight in a phenotype is zero or at least this, and the last
        component is a background that takes the remaining events.
    seeds : {name: list of codes}, optional
        Phenotypes to grow from known codes. They come first. Write (mode, code) for a code that is
        in several modes.
    distinctness : float
        The weight of a penalty on phenotypes that share codes; 0.1 is mild and 1 is strong.
    dtype : float32 or float64, optional
        The precision of every pass. By default "mu", the joint method and the projection use
        float64, and the other passes float32. Sums and results are always float64.
    n_threads : int, optional
        By default all that OpenMP's limit, the affinity and the CPU quota allow. Results do not
        depend on it.
    random_state : int, Generator or RandomState, optional
    verbose : bool
        Show progress on standard error.

    Attributes
    ----------
    weights_ : array of shape (n_components,)
        Each phenotype's events.
    factors_ : one matrix per mode
        Columns sum to 1. The patients' matrix has no rows after `load`.
    side_weights_, side_factor_ : the same for a side matrix, or None
    phenotype_names_ : list of str
    prevalence_ : array of shape (n_components,)
        The share of training patients with each phenotype; NaN if that would reveal 1 to 10.
    objective_history_, n_iter_, converged_
        The last stage's objective per event after each iteration, their number, and whether it
        stopped by `tol` rather than `max_iter`.
    history_ : list of (stage, objective, poisson, seconds)
        Every iteration of every stage.
    vocabulary_ : the modes' names and codes
    metadata_ : dict
        JSON data of your own, saved with the model.

    Examples
    --------
    >>> X = [[4, 2, 0], [2, 1, 0], [0, 0, 3]]
    >>> PoissonCP(2, random_state=0).fit(X).transform([[2, 1, 5]]).round().tolist()
    [[3.0, 5.0]]
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        """Decompose X: a CountTensor, or a dense or sparse array of any order from 2."""
        self._fit_tensor(as_tensor(X), {})
        return self

    def score(self, X: Any, y: Any = None) -> float:
        """Return `log_likelihood(X)`."""
        return self.log_likelihood(X)

    def _fit_records(
        self, records: Blocks[Records], vocabulary: Vocabulary, orders: Mapping[str, Sequence]
    ) -> None:
        vocabulary = surveyed(records, vocabulary)
        shards = records.map(unlabelled_shard, vocabulary.layout, self.n_threads)
        problem, result = self._decompose(shards, vocabulary, self._rng())
        self._adopt(vocabulary, problem, result, result.state, prior=0)
