import csv
import html
import pickle
import re
import shutil

import matplotlib
import numpy as np
import pytest
from cohorts import grouped

from tagited import CountTensor, PoissonCP, TaGiTeDClassifier, TaGiTeDRegressor
from tagited.datasets import demo_cohort
from tagited.io import Account, Step
from tagited.report import _accuracy, build_report

SCRIPT = "<script>document.title='run'</script>"
FORMULA = "=SUM(A1)"
DOLLARS = r"$\frac{a$ & {{ 7 * 7 }}"
LONG = "Unbroken" * 20
OUTCOME = "<b>stay</b> $x^$"


def to_text(page):
    body = re.sub(r"<style>.*?</style>|<[^>]*>", " ", page, flags=re.S)
    return " ".join(html.unescape(body).split())


@pytest.fixture(scope="module")
def report():
    """Of 603 patients, 3 have no label, and 2 have a great many events of a code of their own."""
    cohort = demo_cohort(603)
    X = cohort.X
    renamed = {"Hypertension": SCRIPT, "Metformin": FORMULA, "Lisinopril": DOLLARS}
    ids, diagnoses, medicines = ([renamed.get(x, x) for x in names] for names in X.labels)
    rare = [[patient, len(diagnoses), 0] for patient in (0, 1)]
    labels = [ids, [*diagnoses, "Kuru"], medicines]
    X = CountTensor(np.r_[X.coords, rare], np.r_[X.counts, 900, 900], labels=labels, modes=X.modes)
    y = {OUTCOME: cohort.y_binary}
    labeled = np.arange(603) >= 3
    model = TaGiTeDClassifier(
        12, seeds={"rare": ["Kuru", "Anemia"]}, shareable=False, repeats="all"
    )
    model.fit(X, y, labeled)
    steps = [("read", 607), ("left out: no id", 7), ("with a label", 600)]
    account = Account(tuple(Step("/home/me/labels.csv", *step) for step in steps))
    details = {"descriptions": {"Type 2 diabetes": LONG}, "account": account, "title": SCRIPT}
    return build_report(model, X, y, labeled=labeled, **details)


@pytest.fixture(scope="module")
def page(report, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    report.write_page(path)
    return path


def test_the_page_holds_no_id_rare_code_or_small_count(report, page):
    assert any(c.code == "Kuru" for p in report.model.phenotypes() for c in p.codes["diagnosis"])
    source = page.read_text("utf-8")
    text = to_text(source)
    assert "Patients 603" in text
    assert "not known fewer than 11" in text
    assert "fewer than 11 rows left out: no id" in text
    for secret in ("synthetic-0", "Kuru", "/home/me"):
        assert secret not in source + str(report)
    positives = int(np.nansum(report.outputs[0].truth(report.y[OUTCOME])))
    for count in (607, 600, positives, 600 - positives):
        assert not re.search(rf"(?<!about )(?<![\d.]){count}(?![\d.%])", text)


def test_users_text_stays_text(report, page, tmp_path):
    source = page.read_text("utf-8")
    assert "<script" not in source
    for text in (SCRIPT, FORMULA, DOLLARS, OUTCOME):
        assert text in to_text(source)
    report.write_phenotypes(tmp_path / "phenotypes.csv")
    with (tmp_path / "phenotypes.csv").open(encoding="utf-8") as file:
        codes = {row["code"] for row in csv.DictReader(file)}
    assert {f"'{FORMULA}", SCRIPT} <= codes
    assert not {FORMULA, "Kuru"} & codes


def test_the_page_in_a_browser(page):
    api = pytest.importorskip("playwright.sync_api")
    if not shutil.which("chromium"):
        pytest.skip("Chromium is not installed")
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab = browser.new_page()
        requests = []
        complaints = []
        tab.on("request", lambda request: requests.append(request.url))
        tab.on("console", lambda message: complaints.append(message.text))
        tab.goto(page.as_uri())
        assert (requests, complaints, tab.title()) == ([page.as_uri()], [], SCRIPT)
        assert tab.locator("article").count() == 12
        assert tab.evaluate("[...document.images].map(i => i.naturalWidth > 0)") == [True] * 3
        for width in (1200, 600, 340):
            tab.set_viewport_size({"width": width, "height": 800})
            assert tab.evaluate("document.documentElement.scrollWidth") <= width


def test_a_report_changes_neither_the_model_nor_matplotlib(report, page, tmp_path):
    model = report.model
    X = report.X
    before = pickle.dumps(model)
    scores = model.predict_proba(X)
    with matplotlib.rc_context({"text.usetex": True, "lines.linewidth": 9}):
        settings = dict(matplotlib.rcParams)
        details = {"descriptions": {"Type 2 diabetes": LONG}, "account": report.account}
        build_report(model, X, report.y, title=SCRIPT, **details).write_page(tmp_path / "again")
        assert dict(matplotlib.rcParams) == settings
    assert pickle.dumps(model) == before
    np.testing.assert_array_equal(model.predict_proba(X), scores)
    assert (tmp_path / "again").read_bytes() == page.read_bytes()


def test_accuracy_is_from_patients_that_no_fit_saw(monkeypatch):
    """Each patient has a code of their own, so a model that saw them would know their value."""
    n = 120
    trained = []
    X = CountTensor([[p, p] for p in range(n)], np.full(n, 20), labels=[range(n), range(n)])
    y = np.random.default_rng(0).normal(size=n)
    refit = _accuracy.fit_model
    model = TaGiTeDRegressor(20, guidance=3, random_state=0).fit(X, y)
    monkeypatch.setattr(
        _accuracy, "fit_model", lambda *a: trained.append(len(a[0].blocks[0].tensor)) or refit(*a)
    )
    [accuracy] = build_report(model, X, y).accuracy
    assert (trained, accuracy.n_held_out, len(accuracy.by_model)) == ([90], 30, 4)
    assert max(performance.score for performance in accuracy.by_model.values()) < 0.01


def test_the_baselines_get_the_covariates_too(tmp_path):
    X = demo_cohort(300).X
    y = X.covariates["age"]
    report = build_report(TaGiTeDRegressor(2, guidance=0, random_state=0).fit(X, y), X, y)
    report.write_page(tmp_path / "report.html")
    assert "Predicted against actual" in (tmp_path / "report.html").read_text("utf-8")
    [accuracy] = report.accuracy
    assert [performance.score > 0.95 for performance in accuracy.by_model.values()] == [True] * 3


def test_bad_arguments_are_named(report):
    with pytest.raises(ValueError, match="not fitted on these patients"):
        build_report(report.model, report.X[:500], {OUTCOME: report.y[OUTCOME][:500]})
    with pytest.raises(ValueError, match="not fitted on these labels"):
        build_report(report.model, report.X, {OUTCOME: 1 - report.y[OUTCOME]})
    with pytest.raises(ValueError, match="y needs a column"):
        build_report(report.model, report.X, {"other": np.zeros(603)})
    with pytest.raises(TypeError, match="outcome"):
        build_report(PoissonCP(1).fit([[1, 2]]), [[1, 2]], [0])


def test_a_card_says_who_has_it_and_how_they_fared(tmp_path):
    cohort = demo_cohort(3000)
    X = cohort.X
    y = cohort.y_binary
    model = TaGiTeDClassifier().fit(X, y)
    report = build_report(model, X, y)
    [kidney] = (card for card in report.cards if card.phenotype.title.startswith("Chronic kidney"))
    members = model.transform(X)[:, report.cards.index(kidney)] >= 0.5
    assert kidney.n_members == members.sum()
    assert kidney.crude["y"] == pytest.approx((y[members].mean(), y.mean()))
    has = X.code_totals()[:, [list(X.labels[1]).index("Anemia")]].toarray()[:, 0] > 0
    place = [code.code for code in kidney.phenotype.codes["diagnosis"]].index("Anemia")
    assert kidney.code_prevalence["diagnosis"][place] == pytest.approx(has[members].mean())
    assert (kidney.cooccurrence.verdict, kidney.cooccurrence.share > 0.85) == ("tested", True)
    assert len({card.phenotype.title for card in report.cards}) == len(report.cards)

    renamed = report.renamed({kidney.phenotype.name: "Kidneys"})
    renamed.write_page(tmp_path / "page.html")
    assert "Kidneys (" in str(renamed)
    text = to_text((tmp_path / "page.html").read_text("utf-8"))
    assert f"Kidneys {kidney.phenotype.title} {members.sum()} patients." in text
    assert f"×{np.exp(kidney.phenotype.member_effects['y'].value):.2f}" in text


def test_many_cards_lead_with_a_few_and_list_every_code(tmp_path):
    X, groups, has = grouped(8000, 60, 1000)
    y = np.random.default_rng(0).logistic(size=8000) < has[:, :5].sum(axis=1) * 2 - 2
    seeds = {"odd": [int(groups[10, 0]), int(groups[11, 0])]}
    report = build_report(TaGiTeDClassifier(seeds=seeds).fit(X, y), X, y)
    report.write_page(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert page.count("<article") == 12
    assert page.count('id="card-') == len(report.cards) >= 60
    assert all(re.search(rf"[ >]{code}(\b)", page) for code in groups[30])
    leading = {
        c.code
        for card in report.cards
        if card.family is not None
        for c in card.phenotype.codes["mode_1"]
    }
    assert all(leading.intersection(group) for group in groups[:5].tolist())


def test_codes_that_do_not_meet_in_held_out_patients_are_marked():
    X = grouped(8000, 20, 400)[0]
    y = np.arange(8000) % 2
    model = TaGiTeDClassifier(2, method="joint", guidance=0)
    cards = build_report(model.fit(X, y), X, y).cards
    assert all(
        card.cooccurrence.share < 0.7 and card.cooccurrence.failing_codes
        for card in cards
        if card.cooccurrence.verdict == "tested"
    )
    cards = build_report(TaGiTeDClassifier().fit(X, y), X, y).cards
    assert np.nanmedian([card.cooccurrence.share for card in cards]) == pytest.approx(1)


def test_a_small_cohort_is_cross_validated():
    cohort = demo_cohort(90)
    X = cohort.X
    y = cohort.y_binary
    [accuracy] = build_report(TaGiTeDClassifier(random_state=0).fit(X, y), X, y).accuracy
    assert (accuracy.is_cross_validated, accuracy.n_held_out) == (True, 90)


def test_a_later_fit_does_not_change_a_report(tmp_path):
    cohort = demo_cohort(1000)
    model = TaGiTeDClassifier().fit(cohort.X, cohort.y_binary)
    report = build_report(model, cohort.X, cohort.y_binary)
    report.write_loadings(tmp_path / "before.csv")
    model.set_params(n_components=3).fit(cohort.X, cohort.y_binary)
    report.write_loadings(tmp_path / "after.csv")
    assert (tmp_path / "after.csv").read_text() == (tmp_path / "before.csv").read_text()
