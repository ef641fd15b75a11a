"""A report whose second model cannot be fitted says so, and shows the rest."""

import numpy as np
from cohorts import demo

from tagited import CountTensor, TaGiTeDClassifier
from tagited.report import build_report


def test_a_seed_that_too_few_have_without_the_held_out_patients_leaves_no_accuracy(tmp_path):
    X = demo(400).X
    y = demo(400).y_binary
    # Eleven patients have the new code: just enough, until some of them are held out.
    extra = [[patient, X.shape[1], 0] for patient in range(11)]
    labels = [X.ids, [*X.labels[1], "scarce"], X.labels[2]]
    X = CountTensor(np.r_[X.coords, extra], np.r_[X.counts, np.ones(11)], labels=labels)
    model = TaGiTeDClassifier(4, seeds={"seeded": ["scarce"]}).fit(X, y)
    report = build_report(model, X, y)
    report.write_page(tmp_path / "report.html")
    [accuracy] = report.accuracy
    reason = "the model cannot be fitted without the held-out rows"
    assert not accuracy.by_model
    assert accuracy.why_unmeasurable.startswith(reason)
    assert "scarce" in accuracy.why_unmeasurable
    assert reason in " ".join(str(report).split())
    assert reason in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert [phenotype.name for phenotype in report.phenotypes] == model.phenotype_names_
