"""What an evaluation found, as records, as text and as files."""

from dataclasses import dataclass
from typing import NamedTuple

from .._display import text_table
from .._files import Writer, csv_writer, text_writer, write_folder
from .._types import FilePath
from ._study import Split, StudyKind

RAW_CODES = "Raw codes"
MODEL_NAMES = {
    "LR": "logistic regression",
    "RF": "random forest",
    "SVM": "linear SVM",
    "LinearR": "linear regression",
    "PH": "proportional hazards",
}


class Result(NamedTuple):
    """A test result at the rank that validation chose, with its 95% interval."""

    method: str
    model: str
    rank: int | None  # None for a model on the raw codes
    metric: str
    value: float
    low: float
    high: float


class Difference(NamedTuple):
    """A test result minus a rival's on the same patients, with its paired 95% interval."""

    method: str
    model: str
    rival_method: str
    rival_model: str
    metric: str
    value: float
    low: float
    high: float


class CurvePoint(NamedTuple):
    """The accuracy at one rank: the mean over the validation folds, and on the test set."""

    method: str
    model: str
    rank: int
    validation: float
    test: float


class Timing(NamedTuple):
    """A fit on the training set: the median outer iteration of its last stage, and all of it."""

    method: str
    rank: int
    seconds_per_iteration: float
    seconds: float


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """What `evaluate` returns. Print it, or give any of its lists to `pandas.DataFrame`."""

    kind: StudyKind
    split: Split
    n_folds: int
    scores: list[Result]
    differences: list[Difference]
    curves: list[CurvePoint]
    timings: list[Timing]

    @property
    def metric(self) -> str:
        """The name of the metric by which K was chosen."""
        return self.scores[0].metric

    def write(self, folder: FilePath) -> None:
        """Write the tables as CSV and text, and the figures as PNG."""
        write_folder(folder, self.writers())

    def writers(self) -> dict[str, Writer]:
        """Return, by name, the function that writes each file."""
        from . import _figures

        writers = {
            "evaluation.txt": text_writer(self),
            "scores.csv": csv_writer([Result._fields, *self.scores]),
            "differences.csv": csv_writer([Difference._fields, *self.differences]),
            "curves.csv": csv_writer([CurvePoint._fields, *self.curves]),
            "timings.csv": csv_writer([Timing._fields, *self.timings]),
        }
        references = {
            f"{RAW_CODES}, {score.model}": score.value
            for score in self.scores
            if score.method == RAW_CODES and score.metric == self.metric
        }
        for model, name in MODEL_NAMES.items():
            points = [point for point in self.curves if point.model == model]
            if points:
                figure = _figures.plot_accuracy(points, references, self.metric, name)
                writers[f"{self.metric}_{model}.png".lower()] = figure.savefig
        if self.timings:
            writers["time.png"] = _figures.plot_timings(self.timings).savefig
        return writers

    def __str__(self) -> str:
        validation, training, test = map(len, self.split)
        ranks = ", ".join(map(str, sorted({point.rank for point in self.curves})))
        sections = [
            f"{validation:,} patients chose K among {ranks} in {self.n_folds} folds; "
            f"{training:,} others trained the models, and {test:,} tested them.\n"
            "Brackets hold 95% bootstrap intervals over the test patients."
        ]
        for metric in dict.fromkeys(score.metric for score in self.scores):
            sections.append(self._format_scores(metric))
        if self.differences:
            sections.append(self._format_differences())
        return "\n\n".join(sections)

    def _format_scores(self, metric: str) -> str:
        """Return a table of methods by models, and under it a line for each raw-code model."""
        cells = {}
        references = []
        for score in self.scores:
            if score.metric != metric:
                continue
            if score.method == RAW_CODES:
                references.append(f"{RAW_CODES}, {score.model}: {_format_interval(score)}")
            else:
                cells[score.method, score.model] = f"{_format_interval(score)} K={score.rank}"
        return "\n".join([_format_grid(f"Test {metric}", cells), *references])

    def _format_differences(self) -> str:
        """Return a table of TaGiTeD's results by their rivals."""
        cells = {}
        for gain in self.differences:
            rival = gain.rival_method
            if rival == RAW_CODES:
                rival = f"raw codes, {gain.rival_model}"
            cells[f"{gain.method}, {gain.model}", f"less {rival}"] = _format_interval(gain, "+")
        return _format_grid(f"Paired gain in {self.metric}", cells)


def _format_interval(result: Result | Difference, sign: str = "") -> str:
    """Return "value [low, high]". With `sign="+"`, positive numbers get a sign too."""
    spec = sign + ("#.5g" if result.metric == "RMSE" else ".3f")
    return f"{result.value:{spec}} [{result.low:{spec}}, {result.high:{spec}}]"


def _format_grid(corner: str, cells: dict[tuple[str, str], str]) -> str:
    """Lay out cells that are keyed by (row, column), both in order of first appearance."""
    columns = dict.fromkeys(column for _, column in cells)
    table = [[corner, *columns]]
    for row in dict.fromkeys(row for row, _ in cells):
        table.append([row, *(cells.get((row, column), "") for column in columns)])
    return text_table(table)
