"""The manual's examples run as written, and the pages' links lead somewhere."""

import re
from pathlib import Path

import pytest

import tagited

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES_WITH_EXAMPLES = ["README.md"] + [
    f"docs/{name}.md"
    for name in ("inputs", "cohorts", "python", "api", "review", "sql", "validation")
]
EXAMPLE = re.compile(r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", re.DOTALL)


@pytest.mark.parametrize("page", PAGES_WITH_EXAMPLES)
def test_examples_run_and_print_what_they_show(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    examples = EXAMPLE.findall((ROOT / page).read_text("utf-8"))
    assert examples
    names = {}
    for code, shown in examples:
        exec(code, names)
        printed = capsys.readouterr().out
        if shown:
            assert printed == shown


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.parametrize("name", [n for n in tagited.__all__ if re.match("PoissonCP|TaGiTeD", n)])
def test_the_reference_lists_each_parameter_with_its_default(name):
    page = (ROOT / "docs/api.md").read_text("utf-8")
    rows = page.partition("### Parameters")[2].partition("###")[0].replace('"', "'").splitlines()
    for parameter, default in getattr(tagited, name)().get_params().items():
        assert any(f"`{parameter}`" in row and repr(default) in row for row in rows), parameter
