"""The README's and the reference's examples run as written, and the pages' links lead somewhere."""

import re
from pathlib import Path

import pytest

import tagited

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize(
    "page", ["README.md", "docs/api.md", "docs/review.md", "docs/sql.md", "docs/validation.md"]
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)
    assert examples
    exec("\n".join(examples), {})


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
