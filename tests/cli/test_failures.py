import os
import subprocess
import sys

import pytest

from tagited.report import Report

FIT = "fit events.csv --modes id,dx,rx --count n --labels labels.csv --out out --guidance 0"
COHORT = "cohort --index-date 2024-01-01 --observation-days 9 --out out --events events.csv"


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (f"{FIT} --target nothing", "'nothing'"),
        (f"{FIT} --target id", "both the id and an outcome"),
        (f"{FIT}", "--labels needs --target"),
        (f"{FIT} --target stay --labels absent.csv", "absent.csv does not exist"),
        (f"{FIT} --target stay --modes id", "modes must name"),
        (f"{FIT} --target stay --rank 50000", "50000"),
        (f"{FIT} --target stay --guidance nan", "guidance"),
        (f"{FIT} --target stay --log-target", "stay is binary"),
        (f"{FIT} --target cost --loss hinge", "cost is numeric"),
        (f"{FIT} --target cost --class-weight balanced", "cost is numeric"),
        (f"{FIT} --target stay --class-weight maybe:2", "['no', 'yes']"),
        (f"{FIT} --target stay --kind ordinal", "kind must be"),
        (f"{FIT} --target stay --covariates labels.csv", "cannot be among the covariates"),
        (f"{FIT} --target stay --side procedures.csv", "--side needs --side-code"),
        (f"{FIT} --target stay --phenotype a=Kuru", "'Kuru' is not in the tensor"),
        (f"{FIT} --target stay --min-patients 999", "left out because: fewer than 999"),
        (f"{FIT} --target stay --out events.csv/results", "is not a folder"),
        ("predict events.csv events.csv", "not a valid tagited model"),
        ("predict absent.npz events.csv", "absent.npz: No such file"),
        (f"{COHORT} patient=id codes=dx", "needs patient=COL and date=COL"),
        (f"{COHORT} patient=id date=n code=dx", "not 'code=dx'"),
        (f"{COHORT} patient=id date=n codes=dx --same-visit", "twice, with --unit"),
        (f"{COHORT} patient=id date=n codes=dx --out .", "one of the inputs"),
        (f"{COHORT}.gz --out .", "another cohort"),
    ],
)
def test_an_error_is_one_line_that_names_the_cause(tagited, folder, command, cause):
    run = tagited(command, status=1)
    assert cause in run.err
    assert (run.out, run.err.count("\n")) == ("", 1)
    assert not (folder / "out").exists()


def test_a_readers_advice_names_the_option(tagited, folder):
    (folder / "labels.csv").write_text("id,cost\na,1\nb,2\nc,3\nd,many\n")
    assert "set --kind" in tagited(f"{FIT} --target cost", status=1).err


@pytest.mark.parametrize("command", ["", "fit", f"{FIT} --rank 0", f"{FIT} --rollup 3"])
def test_a_malformed_command_is_one_line_too(tagited, command):
    assert tagited(command, status=2).err.count("\n") == 1


@pytest.mark.parametrize("step", ["write_loadings", "write_page"])
@pytest.mark.parametrize(("error", "status"), [(OSError("disk full"), 1), (KeyboardInterrupt, 130)])
def test_a_failed_run_keeps_the_earlier_result(tagited, folder, monkeypatch, step, error, status):
    def fail(*_):
        raise error

    earlier = {"model.npz": "a", "phenotypes.csv": "b", "loadings.csv": "c", "report.html": "d"}
    (folder / "out").mkdir()
    for name, text in earlier.items():
        (folder / "out" / name).write_text(text)
    monkeypatch.setattr(Report, step, fail)
    monkeypatch.setattr("tagited.report._report.measure_accuracy", lambda *_: ([], None))
    tagited(f"{FIT} --target stay --rank 2", status)
    assert {path.name: path.read_text() for path in (folder / "out").iterdir()} == earlier


def test_without_the_extra_the_page_of_an_earlier_model_goes(tagited, folder, monkeypatch):
    monkeypatch.delitem(sys.modules, "tagited.report._page", raising=False)
    monkeypatch.setitem(sys.modules, "jinja2", None)
    (folder / "out").mkdir()
    (folder / "out/report.html").touch()
    assert "[report]" in tagited(f"{FIT} --target stay --rank 2").out.splitlines()[-1]
    assert len(list((folder / "out").iterdir())) == 3


def test_the_demo_on_a_base_install_into_a_closed_pipe(tmp_path):
    script = """
import sys
class Absent:
    def find_spec(self, name, *_):
        if name in ("jinja2", "matplotlib", "pyarrow", "pandas"):
            raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, Absent())
from tagited.cli import main
sys.exit(main(["demo", "--rank", "3"]))
"""
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, cwd=tmp_path, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, "")
    assert (tmp_path / "tagited-demo/model.npz").exists()
