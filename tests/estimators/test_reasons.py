"""A patient's reasons, in words."""

import numpy as np
import pandas as pd
import pytest

from tagited import CountTensor, TaGiTeDClassifier

NAMES = {"dx": {"I50": "heart failure", "I25": "coronary disease"}}
HEART = {"dx": ["I50", "I25"], "medicine": ["metoprolol", "furosemide"]}


def tensor(records, ages):
    parts = [
        pd.DataFrame(
            [(n, code) for n, record in enumerate(records) for code in record[mode]],
            columns=["id", mode],
        )
        for mode in HEART
    ]
    X, side = (CountTensor.from_frame(part, list(part)) for part in parts)
    return X.with_side(side).with_covariates({"age": np.array(ages, float)})


@pytest.fixture(scope="module")
def model():
    """Heart disease, age and a long record all raise the risk."""
    rng = np.random.default_rng(0)
    is_ill = rng.random(4000) < 0.3
    ages = rng.integers(30, 90, 4000)
    lengths = rng.gamma(2, 3, 4000)
    records = [
        {
            mode: [code for code in codes if ill and rng.random() < 0.7]
            + [f"{mode}{n}" for n in rng.choice(60, 1 + min(int(length), 50), replace=False)]
            for mode, codes in HEART.items()
        }
        for ill, length in zip(is_ill, lengths, strict=True)
    ]
    y = 3 * is_ill + ages / 20 + lengths / 5 + rng.logistic(size=4000) > 5
    definitions = {"phenotype": ["Heart"] * 4, "code": [*HEART["dx"], *HEART["medicine"]]}
    return TaGiTeDClassifier(definitions=definitions).fit(tensor(records, ages), y)


def words(model, diagnoses, medicines, age=30):
    X = tensor([{"dx": diagnoses, "medicine": medicines}], [age])
    return {str(reason) for reason in model.reasons(X, descriptions=NAMES)[0]}


def test_a_card_is_named_with_the_patients_codes_on_it(model):
    assert words(model, ["I50"], ["medicine1"]) == {"Heart: heart failure"}


def test_a_drug_alone_names_no_disease(model):
    assert words(model, ["dx1"], ["metoprolol"]) == {"metoprolol"}


def test_volume_and_covariates_are_given_by_value(model):
    diagnoses = [f"dx{n}" for n in range(14)]
    medicines = [f"medicine{n}" for n in range(11)]
    assert words(model, diagnoses, medicines, 88) == {"14 diagnoses and 11 medicines", "age: 88"}
