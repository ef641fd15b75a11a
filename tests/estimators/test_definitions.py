"""A reviewer's edits of phenotypes.csv, and published lists of codes."""

import shutil
import subprocess
import warnings
from functools import cache

import numpy as np
import pandas as pd
import pytest
from cohorts import demo, grouped
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.metrics import roc_auc_score

from tagited import CountTensor, DefinitionsWarning, TaGiTeDClassifier, TaGiTeDRegressor, load
from tagited.io import read_events
from tagited.report import build_report


@cache
def coded():
    """Return patients with codes that look like numbers, and an outcome with lone risky codes."""
    X, groups, has = grouped(6000, 20, 400)
    names = np.array([f"{code // 4:03}.{code % 4}0" for code in range(400)], object)
    X = CountTensor(X.coords, X.counts, labels=[range(6000), names], modes=["id", "dx"])
    totals = X.code_totals()
    risky = totals[:, totals.sum(axis=0).argsort()[-3:]].sign().sum(axis=1)
    rng = np.random.default_rng(0)
    y = rng.logistic(size=6000) < has @ rng.normal(size=20) + risky - 2
    return X, y, names[groups]


@cache
def first_fit():
    return TaGiTeDClassifier().fit(*coded()[:2])


def table_of(model):
    return model.phenotypes(top=1000).to_frame()[["phenotype", "mode", "code"]]


def cards_of(model):
    return {
        each.name: {code.code for codes in each.codes.values() for code in codes}
        for each in model.phenotypes(top=1000)
    }


def refit(table, **parameters):
    return TaGiTeDClassifier(definitions=table, **parameters).fit(*coded()[:2])


@pytest.mark.parametrize("rank", ["auto", 8])
@pytest.mark.parametrize("is_linked", [False, True])
def test_an_unedited_file_gives_the_same_model(rank, is_linked, tmp_path):
    X, y = (demo(2000).X, demo(2000).y_binary) if is_linked else coded()[:2]
    model = TaGiTeDClassifier(rank).fit(X, y).rename_phenotypes({"phenotype 2": '=A, or "B"'})
    build_report(model, X, y).write_phenotypes(tmp_path / "phenotypes.csv")
    again = TaGiTeDClassifier(definitions=tmp_path / "phenotypes.csv").fit(X, y)
    assert list(cards_of(again).items()) == list(cards_of(model).items())
    assert_allclose(again.transform(X), model.transform(X), atol=1e-9)
    first, second = (roc_auc_score(y, each.decision_function(X)) for each in (model, again))
    assert second == pytest.approx(first, abs=0.001)


@pytest.mark.skipif(not shutil.which("soffice"), reason="needs LibreOffice")
def test_a_round_trip_through_a_spreadsheet(tmp_path):
    def convert(path, suffix, folder, *options):
        profile = f"-env:UserInstallation={tmp_path.as_uri()}/profile"
        command = ["soffice", profile, "--headless", *options, "--convert-to", suffix]
        subprocess.run([*command, "--outdir", tmp_path / folder, path], check=True, timeout=120)
        return tmp_path / folder / f"phenotypes.{suffix}"

    path = tmp_path / "phenotypes.csv"
    build_report(first_fit(), *coded()[:2]).write_phenotypes(path)
    book = convert(path, "xlsx", "text", "--infilter=CSV:44,34,76,1,3/2")  # column 3 as text
    for saved in (book, convert(book, "csv", "text")):
        assert_allclose(refit(saved).coef_, first_fit().coef_, atol=1e-6)
    with pytest.raises(ValueError, match=r"for numbers: .*\d \(0\d\d\.\d0\)"):
        refit(convert(path, "xlsx", "numbers"))


def test_drop_strike_add_merge_split_and_name():
    table = table_of(first_fit())
    before = cards_of(first_fit())
    names = [name for name in before if len(before[name]) >= 9]
    dropped, struck, grown, merged, absorbed, split, renamed, *others = names
    victim = min(before[struck])
    stranger = min(before[others[0]])
    half = set(sorted(before[split])[:5])
    table = table[table.phenotype != dropped]
    table = table[(table.phenotype != struck) | (table.code != victim)].copy()
    table.loc[(table.phenotype == split) & table.code.isin(half), "phenotype"] = "Half"
    table["phenotype"] = table.phenotype.replace({absorbed: merged, renamed: "Asthma"})
    table = pd.concat([table, pd.DataFrame([[grown, "DX", stranger]], columns=table.columns)])
    model = refit(table)

    expected = {name: codes for name, codes in before.items() if name not in (dropped, absorbed)}
    expected["Asthma"] = expected.pop(renamed)
    expected |= {struck: before[struck] - {victim}, grown: before[grown] | {stranger}}
    expected |= {merged: before[merged] | before[absorbed], split: before[split] - half}
    assert cards_of(model) == expected | {"Half": half}
    assert model.phenotype_names_ == list(dict.fromkeys(table.phenotype))
    X, y, _ = coded()
    alone = CountTensor([[0, 0]], [1], labels=[[0], [victim]], modes=X.modes)
    assert model.transform(alone)[0, model.phenotype_names_.index(struck)] == 0

    report = build_report(model, X, y)
    [card] = [card for card in report.cards if card.phenotype.name == grown]
    assert ("dx", stranger) in card.cooccurrence.failing_codes
    assert "do not co-occur with their card in held-out patients:" in str(report)
    assert "the definitions change the held-out AUC by" in str(report)


def test_the_report_gives_the_cost_of_edits_and_none_for_no_edit(tmp_path):
    X, y, _ = coded()
    table = table_of(first_fit())
    strongest = np.take(first_fit().phenotype_names_, abs(first_fit().coef_[0, :20]).argsort()[-8:])
    gains = []
    for definitions in (table, table[~table.phenotype.isin(strongest)]):
        report = build_report(refit(definitions), X, y)
        gains.append(report.accuracy[0].gains["Without the definitions"])
    assert gains[0].value == pytest.approx(0, abs=1e-4)
    assert gains[1].high < 0
    report.write_page(tmp_path / "page.html")
    assert f"AUC by {gains[1].value:+.3f}" in (tmp_path / "page.html").read_text("utf-8")


def test_a_larger_rank_discovers_the_rest_around_locked_phenotypes():
    groups = coded()[2]
    rows = [("phenotype 3", code) for code in groups[0][:6]] + [("One", groups[1][0])]
    model = refit(pd.DataFrame(rows, columns=["Phenotype", "Code"]), n_components=12)
    cards = list(cards_of(model).items())
    assert cards[:2] == [("phenotype 3", set(groups[0][:6])), ("One", {groups[1][0]})]
    assert len(cards) == 12
    assert sum(len(codes) >= 8 for _, codes in cards[2:]) >= 6
    with pytest.raises(ValueError, match="must cover 2 definitions"):
        refit(pd.DataFrame(rows, columns=["phenotype", "code"]), n_components=1)


def test_they_carry_to_another_outcome_and_through_a_saved_model(tmp_path):
    X, _y, _ = coded()
    model = TaGiTeDRegressor(definitions=table_of(first_fit())).fit(X[:4000], X.events[:4000])
    assert cards_of(model) == cards_of(first_fit())
    model.save(tmp_path / "model")
    again = clone(load(tmp_path / "model")).fit(X[:4000], X.events[:4000])
    assert_allclose(again.predict(X), model.predict(X))


def icd_patients():
    codes = np.array(["I50.9", "I50.22", "I51.7", "E11.9", "J45.909"])
    has = np.random.default_rng(0).random((500, 5)) < 0.2
    X = CountTensor(np.argwhere(has), has[has], labels=[range(500), codes], modes=["id", "dx"])
    return X.with_systems({"dx": "ICD-10-CM"}), has[:, :2].any(axis=1)


def test_a_published_list_with_patterns_and_codes_that_the_data_lacks():
    X, y = icd_patients()
    listed = {
        "phenotype": ["CHF", "CHF", "Diabetes", "HIV"],
        "code": ["i50*", "I43", "E119", "B2*"],
    }
    with pytest.warns(DefinitionsWarning, match=r"left out: I43 \(CHF\), B2\* \(HIV\)\.$"):
        model = TaGiTeDClassifier(definitions=listed).fit(X, y)
    assert cards_of(model) == {"CHF": {"I50.9", "I50.22"}, "Diabetes": {"E11.9"}, "HIV": set()}
    assert (model.members(X).toarray()[:, 0] == y).all()


def test_a_list_of_diagnoses_alone_works_on_linked_counts():
    X = demo(2000).X
    y = demo(2000).y_binary
    listed = {"phenotype": ["Heart"] * 2, "code": ["Heart failure", "Edema"]}
    model = TaGiTeDClassifier(4, definitions=listed).fit(X, y)
    has = X.code_totals()[:, np.flatnonzero(np.isin(X.labels[1], listed["code"]))].sum(axis=1) > 0
    assert (model.members(X).toarray()[:, 0] == has).all()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"phenotype": ["A", ""], "code": ["I509", "E119"]}, "'E119' has no phenotype"),
        ({"phenotype": ["A"], "code": ["nothing"]}, "none of the data's codes"),
        ({"name": ["A"], "code": ["I509"]}, "no column 'phenotype'"),
        ({"phenotype": ["A", "B"], "code": ["I509", "I50.9"]}, "'A' and 'B' have the same codes"),
        ({"phenotype": ["A", "A"], "code": ["I509", "9.37E+10"]}, "digits lost"),
    ],
)
def test_bad_definitions_are_named(table, message):
    with pytest.raises(ValueError, match=message):
        TaGiTeDClassifier(definitions=table).fit(*icd_patients())


@pytest.mark.parametrize(
    ("rule", "pattern", "expected", "is_widened"),
    [
        ("CCSR", "I*", {"CIR007", "CIR019"}, True),
        ("CCSR", "INJ*", {"INJ006"}, False),
        (3, "I50.2*", {"I50"}, True),
        (3, "I*", {"I10", "I50"}, False),
    ],
)
def test_a_pattern_finds_the_groups_of_its_codes(rule, pattern, expected, is_widened):
    rng = np.random.default_rng(0)
    events = {"id": np.arange(600) // 2, "dx": rng.choice(["I10", "I50.22", "S72.001A"], 600)}
    X = read_events(events, ["id", "dx"], systems={"dx": "ICD-10-CM"}, rollup={"dx": rule}).X
    model = TaGiTeDClassifier(definitions={"phenotype": ["mine"], "code": [pattern]})
    with warnings.catch_warnings(record=True, action="always") as caught:
        [card] = model.fit(X, np.arange(300) % 2).phenotypes()
    assert any("whole group" in str(each.message) for each in caught) == is_widened
    assert {code.code for code in card.codes["dx"]} == expected


def test_an_edit_leaves_the_weights_of_other_cards_alone():
    cohort = demo(2000)
    model = TaGiTeDClassifier().fit(cohort.X, cohort.y_binary)
    rows = [
        (card.name, mode, code.code)
        for card in model.phenotypes(top=100)
        for mode, codes in card.codes.items()
        for code in codes
    ]
    table = pd.DataFrame(rows[1:], columns=["phenotype", "mode", "code"])
    edited = TaGiTeDClassifier(definitions=table).fit(cohort.X, cohort.y_binary)
    assert_allclose(edited.factors_[1][:, 1:], model.factors_[1][:, 1:])
