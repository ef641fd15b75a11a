"""The examples in docstrings run, in the package as it is installed."""

import doctest
from importlib import import_module
from pathlib import Path

import pytest

import tagited

PACKAGE = Path(tagited.__file__).parent
MODULES = sorted(
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in PACKAGE.rglob("*.py")
    if b">>> " in path.read_bytes()
)


@pytest.mark.parametrize("name", MODULES)
def test_examples(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed, attempted = doctest.testmod(import_module(name), verbose=False)
    assert attempted
    assert not failed
