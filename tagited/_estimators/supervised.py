"""What the supervised estimators share: labels in, heads out."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit, log_expit, softmax
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._blocks import Blocks, whole
from .._solvers.code_tasks import CodeTask
from .._solvers.head import features_of
from .._solvers.layout import Layout
from .._solvers.shard import Shard
from .._solvers.supervision import Supervision
from .._tensor import CountTensor, as_tensor
from .covariates import Covariate, Tally, covariate_columns, encode_covariates, learn_covariates
from .decomposition import Decomposition, unlabelled_shard
from .outcomes import Outcome, Task, labels_of
from .parameters import check_choice, check_number
from .privacy import Records, dominated, screened, surveyed
from .targets import target_columns
from .vocabulary import Vocabulary

MAX_GUIDANCE = 1e9


class Explanation(NamedTuple):
    """A score is `intercept + contributions.sum(axis=1)`; `names` says what each column is."""

    contributions: NDArray[np.float64]
    intercept: float
    names: list[str]


@dataclass(eq=False, repr=False)
class Supervised(Decomposition):
    """Phenotypes guided by tasks, with a linear head per task. See `TaGiTeDClassifier`."""

    _: KW_ONLY
    method: str = "projected"
    guidance: float | str = "auto"
    shareable: bool | str = "auto"

    def explain(self, X: Any, output: str | None = None) -> Explanation:
        """Split each score into a part per phenotype and covariate.

        The score is the log-odds of a class, or the predicted value. A model with several outputs
        needs one of `output_names_`.
        """
        check_is_fitted(self)
        if output is None and len(self.output_names_) == 1:
            output = self.output_names_[0]
        check_choice("output", output, tuple(self.output_names_))
        row = self.output_names_.index(str(output))
        mode = [outcome.mode for outcome in self.outcomes_ for _ in outcome.output_names][row]
        contributions = self._features(as_tensor(X), mode) * self.coef_[row]
        names = self.phenotype_names_ + [name for c in self.covariates_ for name in c.columns]
        return Explanation(contributions, float(self.intercept_[row]), names)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.multi_output = True
        return tags

    def _tasks(self, names: list[str]) -> dict[str, Task]:
        """Return the task for each column of y."""
        raise NotImplementedError

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_choice("method", self.method, ("projected", "joint"))
        if not (isinstance(self.guidance, str) and self.guidance == "auto"):
            check_number('guidance, if not "auto",', self.guidance, 0, MAX_GUIDANCE)
        if self.shareable not in (True, False, "auto"):
            raise ValueError(f'shareable must be True, False or "auto", not {self.shareable!r}.')

    def _fit_labelled(
        self, X: Any, y: Any, labeled: ArrayLike | None, names: list[str] | None = None
    ) -> None:
        X = as_tensor(X)
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        mode_number = Vocabulary.of(X).mode_number

        def mode_of(name: str) -> int:
            return mode_number(self._tasks(names or [name]).get(name, Task()).mode)

        self._fit_tensor(X, target_columns(X, y, labeled, names, mode_of))

    def _fit_records(
        self, records: Blocks[Records], vocabulary: Vocabulary, orders: Mapping[str, Sequence]
    ) -> None:
        outcomes, tallies, covariates = self._learn_columns(records, vocabulary, orders)
        vocabulary = surveyed(records, vocabulary)
        rng = self._rng()
        salt = int(rng.spawn(1)[0].integers(2**62))
        by_mode = {o.mode: [each for each in outcomes if each.mode == o.mode] for o in outcomes}
        outputs = {
            mode: [
                output
                for outcome in own
                for output in outcome.outputs(tallies[outcome.name], len(outcomes))
            ]
            for mode, own in by_mode.items()
        }
        code_tasks = []
        for mode in sorted(by_mode.keys() - {0}):
            X, columns = whole(records, "A task on a code mode")
            labels = labels_of(by_mode[mode], columns, vocabulary.names(mode), salt)
            code_tasks.append(CodeTask(mode, outputs[mode], labels, X))
        is_default = (self.method, self.solver) == ("projected", "auto")
        if vocabulary.rare and (is_default if self.shareable == "auto" else self.shareable):
            vocabulary = replace(vocabulary, ignores_rare=True)
            records = screened(records, vocabulary, self.n_components)
        method = "alternating" if (self.method, self.solver) == ("joint", "mu") else self.method
        supervision = Supervision(method, outputs.get(0, []), code_tasks)
        arguments = vocabulary.layout, self.n_threads, by_mode.get(0, []), covariates, salt
        shards = records.map(_labelled_shard, *arguments)
        problem, result = self._decompose(shards, vocabulary, rng, supervision, self.guidance)

        # Whatever the method, the heads that predict are fitted on label-free projections.
        state = supervision.projection(problem, result.state, result.strength)
        prior = supervision.prior(problem, state, result.strength)
        while vocabulary.ignores_rare and (emptied := dominated(state, prior)).any():
            state = state._replace(table=state.table * ~emptied)
            state = supervision.projection(problem, state, result.strength)
        order = self._adopt(vocabulary, problem, result, state, prior)
        self.projection_prior_, self.covariates_ = prior, covariates
        self.guidance_, self.guidance_trials_ = result.strength, result.trials
        self._adopt_heads(outcomes, supervision.heads(problem, state, result.strength), order)

    def _adopt_heads(
        self, outcomes: list[Outcome], heads: dict[int, tuple[NDArray, NDArray]], order: NDArray
    ) -> None:
        """Publish each mode's head in its outcomes' own units, with the components in `order`."""
        owners = [outcome for outcome in outcomes for _ in outcome.output_names]
        rank, n_covariates = len(order), sum(len(each.columns) for each in self.covariates_)
        self.coef_ = np.zeros((len(owners), rank + n_covariates))
        self.intercept_ = np.zeros(len(owners))
        self.effects_ = np.zeros((len(owners), rank))
        for mode, (coef, spreads) in heads.items():
            rows = [row for row, owner in enumerate(owners) if owner.mode == mode]
            coef = coef * np.array([[owners[row].scale] for row in rows])
            self.coef_[rows, : coef.shape[1] - 1] = np.hstack([coef[:, order], coef[:, rank:-1]])
            self.intercept_[rows] = coef[:, -1] + [owners[row].mean for row in rows]
            self.effects_[rows] = (coef * spreads)[:, order]
        self.output_names_ = [name for outcome in outcomes for name in outcome.output_names]
        # Only what prediction needs is kept: balanced weights would give away a class's size.
        self.outcomes_ = [Outcome(o.name, o.loss, o.mode, o.classes) for o in outcomes]

    def _learn_columns(
        self, records: Blocks[Records], vocabulary: Vocabulary, orders: Mapping[str, Sequence]
    ) -> tuple[list[Outcome], dict[str, Tally], list[Covariate]]:
        names, covariate_names = records.sum(_column_names)
        tasks = self._tasks(list(names))
        modes = [vocabulary.mode_number(task.mode) for task in tasks.values()]
        labels, values = records.sum(_tallies, tasks, modes, list(covariate_names))
        own_orders = [orders.get(name, ()) for name in tasks]
        outcomes = list(map(Outcome.learn, tasks, tasks.values(), modes, labels, own_orders))
        covariates = learn_covariates(dict(zip(covariate_names, values, strict=True)))
        return outcomes, dict(zip(tasks, labels, strict=True)), covariates if 0 in modes else []

    def _effects(self) -> dict[str, NDArray]:
        return dict(zip(self.output_names_, self.effects_, strict=True))

    def _strange_covariates(self, X: CountTensor) -> list[tuple]:
        columns = covariate_columns(self.covariates_, X)
        return list(map(Covariate.strangers, self.covariates_, columns))

    def _check_covariates(self, strangers: Sequence[tuple]) -> None:
        for covariate, counts in zip(self.covariates_, strangers, strict=True):
            covariate.check(*counts)

    def _features(self, X: CountTensor, mode: int, is_whole: bool = True) -> NDArray[np.float64]:
        """A batch that `is_whole` is refused if the model cannot read it."""
        if is_whole and mode == 0:
            self._check_covariates(self._strange_covariates(X))
        events = self._loadings(X, mode) if is_whole else self._project(X)
        covariates = np.zeros((len(events), self.coef_.shape[1] - events.shape[1]))
        if mode == 0:
            covariates = encode_covariates(self.covariates_, X)
        return features_of(events, covariates)[:, :-1]

    def _scores(self, X: Any, is_whole: bool = True) -> list[NDArray[np.float64]]:
        """Return each outcome's scores: a vector, or a column per class if there are over two."""
        check_is_fitted(self)
        X = as_tensor(X)
        features = {m: self._features(X, m, is_whole) for m in {o.mode for o in self.outcomes_}}
        heads, scores = zip(self.intercept_, self.coef_, strict=True), []
        for outcome in self.outcomes_:
            own = islice(heads, len(outcome.output_names))
            columns = [base + (features[outcome.mode] * coef).sum(axis=1) for base, coef in own]
            scores.append(columns[0] if len(columns) == 1 else np.column_stack(columns))
        return scores


def predictions(outcome: Outcome, scores: NDArray) -> NDArray:
    if outcome.classes is None:
        return scores
    return np.array(outcome.classes)[
        scores.argmax(axis=1) if scores.ndim == 2 else (scores > 0) * 1
    ]


def probabilities(scores: NDArray) -> NDArray[np.float64]:
    if scores.ndim == 1:
        return expit(np.column_stack([-scores, scores]))
    return softmax(log_expit(scores), axis=1)


class _Names(dict):
    """Names in their order, which stay the same when blocks add them up."""

    def __add__(self, other: "_Names") -> "_Names":
        return _Names(self | other)


def _column_names(records: Records) -> tuple[_Names, _Names]:
    return _Names.fromkeys(records.outcomes), _Names.fromkeys(records.tensor.covariates)  # type: ignore[return-value]


def _tallies(
    records: Records, tasks: Mapping[str, Task], modes: list[int], covariates: list[str]
) -> tuple[list[Tally], list[Tally]]:
    X, labels = records.tensor, []
    for (name, task), mode in zip(tasks.items(), modes, strict=True):
        column = records.outcomes[name]
        if len(column) != X.shape[mode]:
            raise ValueError(
                f"Inconsistent numbers of samples: {name} has {len(column)} labels, but X has "
                f"{X.shape[mode]} rows in mode {X.modes[mode]!r}."
            )
        labels.append(task.tally(name, column))
    columns = [X.covariates[name] for name in covariates]
    return labels, [Tally.of(column, column.dtype == object) for column in columns]


def _labelled_shard(
    records: Records,
    layout: Layout,
    n_threads: int | None,
    outcomes: list[Outcome],
    covariates: list[Covariate],
    salt: int,
) -> Shard:
    X = records.tensor
    return replace(
        unlabelled_shard(records, layout, n_threads),
        labels=labels_of(outcomes, records.outcomes, X.ids, salt),
        covariates=encode_covariates(covariates, X),
    )
