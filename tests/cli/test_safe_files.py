"""No command loses an input, opens up a file or leaves ids lying about."""

import csv
import io
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tagited._files import as_cell, replacing, unescape_formula, write_csv
from tagited.io import read_events

FIT = "fit events.csv --modes id,dx,rx --labels labels.csv --target stay --rank 2 --guidance 0"
COHORT = "cohort --events dated.csv patient=id date=day codes=dx --index-date 2020-01-01"
EVALUATE = "evaluate events.csv --modes id,dx,rx --labels labels.csv --ranks 2 --compare Vec+FS"
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (f"{FIT} --descriptions dx=o/phenotypes.csv", "phenotypes.csv"),
        (f"{FIT} --rollup dx=o/../o/loadings.csv", "loadings.csv"),
        (f"{FIT} --code-labels dx=o/loadings.csv --code-target dx=y", "loadings.csv"),
        (f"{COHORT} --observation-days 1 --rollup dx=o/events.csv", "events.csv"),
        (f"{EVALUATE} --target stay --rollup dx=o/scores.csv", "scores.csv"),
    ],
)
def test_no_input_is_overwritten(tagited, folder, command, name):
    (folder / "o").mkdir()
    (folder / "o" / name).write_text("code,description,group\n")
    assert "one of the inputs" in tagited(f"{command} --out o", status=1).err


@posix_only
def test_permissions_are_kept_and_files_with_ids_are_private(tagited, folder):
    def modes():
        return {path.name: path.stat().st_mode & 0o777 for path in (folder / "o").iterdir()}

    mask = os.umask(0o022)
    try:
        tagited(f"{FIT} --out o")
        assert {name for name, mode in modes().items() if mode != 0o644} == {"loadings.csv"}
        (folder / "o/model.npz").chmod(0o640)
        tagited(f"{FIT} --out o")
        read_events("events.csv", ["id", "dx"]).write("o/events.csv")
    finally:
        os.umask(mask)
    assert [modes()[name] for name in ("model.npz", "loadings.csv", "events.csv")] == [
        0o640,
        0o600,
        0o600,
    ]


@posix_only
def test_a_killed_runs_draft_is_private_and_then_cleared(tmp_path):
    script = (
        "import os, sys; from tagited._files import replacing\n"
        "with replacing(sys.argv[1], True) as draft: draft.write_text('ids'); os._exit(9)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "loadings.csv"], cwd=tmp_path)
    [left] = tmp_path.iterdir()
    assert left.stat().st_mode & 0o777 == 0o600
    with replacing(tmp_path / "loadings.csv") as live, replacing(tmp_path / "loadings.csv"):
        assert live.exists()
    assert [path.name for path in tmp_path.iterdir()] == ["loadings.csv"]


def test_an_evaluation_that_fails_midway_replaces_nothing(tagited, folder, monkeypatch):
    def fill_the_disk(_, path, **options):
        if "cost" in str(path):
            raise OSError("No space left on device")

    (folder / "o/1-stay").mkdir(parents=True)
    (folder / "o/1-stay/scores.csv").write_text("earlier")
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", fill_the_disk)
    tagited(f"{EVALUATE} --target stay,cost --folds 2 --resamples 5 --out o", status=1)
    assert [path.read_text() for path in (folder / "o").rglob("*") if path.is_file()] == ["earlier"]


def test_a_model_knows_the_roll_up_of_the_cohort_command(tagited, folder):
    rows = [f"{i},2020-01-01,{['J30', 'I50'][i % 2]}.{i % 7}" for i in range(100)]
    Path("dated.csv").write_text("\n".join(["id,day,dx", *rows]))
    Path("y.csv").write_text("\n".join(["id,y", *(f"{i},{i % 2}" for i in range(100))]))
    tagited(f"{COHORT} --observation-days 1 --rollup dx=3 --out old")
    tagited(f"{COHORT} --observation-days 1 --out new")
    tagited("fit old/events.csv --modes id,dx --labels y.csv --target y --rank 2 --out o")
    old, new = (tagited(f"predict o/model.npz {name}/events.csv") for name in ("old", "new"))
    assert old.out == new.out
    assert new.column("known_events").all()


@pytest.mark.parametrize(
    "text", ["=c", "a;=b", "a\r=b", "a\t@b", "\n\n+1x", ' "=c', "'=c", "x; -y"]
)
def test_no_cell_starts_a_formula_under_any_separator(text, tmp_path):
    file = io.StringIO(newline="")
    write_csv(file, [[text, 1]])
    [[cell, _]] = csv.reader(io.StringIO(file.getvalue(), newline=""))
    assert not re.search(r"""(^|[;\t\r\n])[ "]*[=+\-@]""", cell)
    assert unescape_formula(cell) == text
    name = " ".join(text.split())
    read_events({"id": [1], name: ["x"]}, ["id", name]).write(tmp_path / "events.csv")
    assert next(csv.reader((tmp_path / "events.csv").read_text().splitlines()))[1] == as_cell(name)
    assert read_events(tmp_path / "events.csv", ["id", name]).X.nnz == 1
