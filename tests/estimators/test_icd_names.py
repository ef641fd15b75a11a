import pytest

from tagited import CountTensor, PoissonCP
from tagited._model import icd

pytest.importorskip("simple_icd_10_cm")


def named(codes, mode="diagnosis"):
    return [code for code, name in zip(codes, icd.icd_names(codes, mode), strict=True) if name]


def test_codes_are_named_however_they_are_spelled():
    names = icd.icd_names(["I50", "e11.9", "E119", "E871", "unknown"], "code")
    assert names[0] == "Heart failure"
    assert names[1] == names[2] == "Type 2 diabetes mellitus without complications"
    assert ("hyponatremia" in names[3], names[4]) == (True, "")


@pytest.mark.parametrize(
    "codes",
    [
        ["250", "V45", "V58", "E87", "E849", "E8497"],  # ICD-9
        ["B01", "C03", "C07", "C09", "N02", "R03", "J01"],  # ATC
        ["K86", "T90", "R05", "L03"],  # ICPC
        ["J1100", "E1390", "G0008", "A0425"],  # HCPCS
        ["I10", "I64", "E14", "R074", "I84"],  # the WHO's ICD-10
    ],
)
def test_another_system_gets_no_name(codes):
    assert named(codes) == []


def test_beside_icd_9_only_what_cannot_be_its_code_is_named():
    codes = ["4280", "I509", "V433", "E871", "E87.1", "E119", "E030"]
    assert named(codes) == ["I509", "E87.1", "E119"]


def test_strays_of_other_systems_among_icd_10_get_no_name():
    assert named(["I10", "E11.9", "J00", "J1100", "C09"]) == ["I10", "E11.9", "J00"]
    assert named(["I10", "E119", "J1100", "G0008"]) == ["I10", "E119"]


def test_a_mode_that_may_hold_any_system_needs_more_evidence():
    assert named(["G20", "C10", "H33", "E11"], "code") == []  # Read's
    assert named(["I10", "E119", "J1100", "99213"], "code") == ["I10", "E119"]
    cancers = [f"C{n}" for n in (*range(43, 59), *range(60, 87), *range(17, 27))]
    assert named(["I10", *cancers, "C07", "B01"], "code") == ["I10", *cancers]  # less ATC's


def test_cards_have_the_names_unless_the_user_gives_some_or_the_extra_is_missing(monkeypatch):
    X = CountTensor(
        [[0, 0], [1, 1]], [2, 1], labels=[["a", "b"], ["I50", "J45"]], modes=["id", "dx"]
    )
    model = PoissonCP(1).fit(X)

    def descriptions(given=None):
        return [code.description for code in model.phenotypes(given)[0].codes["dx"]]

    assert descriptions() == ["Heart failure", "Asthma"]
    assert descriptions({"J45": "Wheeze"}) == ["", "Wheeze"]
    monkeypatch.setattr(icd, "find_spec", lambda name: None)
    assert descriptions() == ["", ""]
