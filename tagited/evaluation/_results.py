"""What an evaluation found, as records, as text and as files."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .._files import Writer, csv_writer, text_writer, write_folder
from .._types import FilePath
from ._methods import MODEL_NAMES
from ._study import Split, StudyKind

RAW_CODES = "Raw codes"


class Score(NamedTuple):
    """A test result at the rank that validation chose, with its 95% interval."""

    method: str
    model: str
    rank: int | None
    metric: str
    value: float
    low: float
    high: float


class Difference(NamedTuple):
    """A test result less a rival's on the same patients, with its paired 95% interval."""

    method: str
    model: str
    rival_method: str
    rival_model: str
    metric: str
    value: float
    low: float
    high: float


class Point(NamedTuple):
    """The AUC or R² at one rank: the mean over the validation folds, and on the test part."""

    method: str
    model: str
    rank: int
    validation: float
    test: float


class Timing(NamedTuple):
    """A fit on the training part: the median outer iteration of its last stage, and all of it."""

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
    scores: list[Score]
    differences: list[Difference]
    curves: list[Point]
    timings: list[Timing]

    @property
    def metric(self) -> str:
        return self.scores[0].metric

    def write(self, folder: FilePath) -> None:
        """Write the tables as CSV and text, and the figures as PNG."""
        write_folder(folder, self.writers())

    def writers(self) -> dict[str, Writer]:
        """Return, by name, the function that writes each file."""
        from . import _figures

        writers = {
            "evaluation.txt": text_writer(self),
            "scores.csv": csv_writer([Score._fields, *self.scores]),
            "differences.csv": csv_writer([Difference._fields, *self.differences]),
            "curves.csv": csv_writer([Point._fields, *self.curves]),
            "timings.csv": csv_writer([Timing._fields, *self.timings]),
        }
        references = {
            f"{RAW_CODES}, {score.model}": score.value
            for score in self.scores
            if score.method == RAW_CODES and score.metric == self.metric
        }
        for model, name in MODEL_NAMES.items():
            if points := [point for point in self.curves if point.model == model]:
                figure = _figures.accuracy_by_rank(points, references, self.metric, name)
                writers[f"{self.metric}_{model}.png".lower()] = _figures.writer(figure)
        if self.timings:
            writers["time.png"] = _figures.writer(_figures.time_by_rank(self.timings))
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
            sections.append(self._score_table(metric))
        if self.differences:
            sections.append(self._difference_table())
        return "\n\n".join(sections)

    def _score_table(self, metric: str) -> str:
        scores = [score for score in self.scores if score.metric == metric]
        cells = {
            (s.method, s.model): f"{_interval(s)} K={s.rank}" for s in scores if s.rank is not None
        }
        references = [f"{s.method}, {s.model}: {_interval(s)}" for s in scores if s.rank is None]
        return "\n".join([_grid(f"Test {metric}", cells), *references])

    def _difference_table(self) -> str:
        cells = {}
        for d in self.differences:
            rival = f"raw codes, {d.rival_model}" if d.rival_method == RAW_CODES else d.rival_method
            cells[f"{d.method}, {d.model}", f"less {rival}"] = _interval(d, sign="+")
        return _grid(f"Paired gain in {self.metric}", cells)


def _interval(result: Score | Difference, sign: str = "") -> str:
    digits = "#.5g" if result.metric == "RMSE" else ".3f"
    value, low, high = (format(number, sign + digits) for number in result[-3:])
    return f"{value} [{low}, {high}]"


def _grid(corner: str, cells: dict[tuple[str, str], str]) -> str:
    rows, columns = (list(dict.fromkeys(names)) for names in zip(*cells, strict=True))
    body = [[row, *(cells.get((row, column), "") for column in columns)] for row in rows]
    return aligned([[corner, *columns], *body])


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """Return rows of cells in columns, with a rule under the first."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
