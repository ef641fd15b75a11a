"""Synthetic cohorts with known phenotypes. No real patient is behind any of them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from ._checks import check_whole
from ._tensor import CountTensor
from ._types import Floats, Integers

__all__ = ["PlantedCohort", "PlantedTensor", "demo_cohort", "planted_cohort", "planted_tensor"]

N_PLANTED = 50
PATIENTS_PER_BLOCK = 2048


@dataclass(frozen=True, eq=False)
class PlantedTensor:
    """A tensor and the factors that it was drawn from.

    `factors[0]` holds each patient's expected events; the others have columns that sum to one.
    """

    X: CountTensor
    factors: list[Floats]


@dataclass(frozen=True, eq=False)
class PlantedCohort(PlantedTensor):
    """A planted tensor with two outcomes that depend on its phenotypes."""

    y_binary: Integers
    y_continuous: Floats


class _Workload(NamedTuple):
    """The size and sparsity of one of `planted_tensor`'s tensors."""

    shape: tuple[int, int, int]
    events: float  # expected in the whole tensor
    background_share: float  # of each patient's events
    codes_per_phenotype: tuple[range, range]  # diagnoses, and medicines
    decay: float  # a phenotype's k-th code has about k ** -decay of its first one's weight


_WORKLOADS = {
    "small": _Workload((2_000, 247, 816), 4.58e5, 0.03, (range(5, 15), range(8, 25)), 1.0),
    "dense": _Workload((9_000, 247, 816), 8.63e6, 0.03, (range(8, 23), range(14, 41)), 1.0),
    "big": _Workload((34_395, 758, 1_765), 3.4e7, 0.01, (range(4, 13), range(6, 19)), 1.855),
}


def planted_tensor(name: str, seed: int | None = None, scale: int = 1) -> PlantedTensor:
    """Draw a benchmark tensor from 50 sparse phenotypes and a background, the last column.

    Parameters
    ----------
    name : "small", "dense" or "big"
        About 0.2, 3.0 and 3.4 million nonzeros. The last two have the shapes and densities of the
        paper's data sets.
    seed : int, optional
        By default a fixed one.
    scale : int
        Multiplies the patients, and with them the events. The phenotypes stay the same.
    """
    if name not in _WORKLOADS:
        raise ValueError(f"name must be one of {list(_WORKLOADS)}, not {name!r}.")
    check_whole("scale", scale, 1)
    workload = _WORKLOADS[name]
    rng = np.random.default_rng(0 if seed is None else seed)
    n_patients, *mode_sizes = workload.shape

    code_factors = []
    for size, lengths in zip(mode_sizes, workload.codes_per_phenotype, strict=True):
        popularity = _draw_popularity(size, 1.0, rng)
        factor = np.zeros((size, N_PLANTED + 1))
        factor[:, -1] = popularity
        for phenotype, length in enumerate(rng.choice(lengths, N_PLANTED)):
            weights = rng.lognormal(sigma=0.3, size=length)
            weights /= np.arange(1, length + 1) ** workload.decay
            codes = rng.choice(size, length, replace=False, p=popularity)
            factor[codes, phenotype] = weights / weights.sum()
        code_factors.append(factor)

    n = n_patients * scale
    # The first to finish in a race of exponential clocks are a weighted draw without replacement.
    clocks = rng.exponential(1 / _draw_popularity(N_PLANTED, 0.8, rng), (n, N_PLANTED))
    n_further = rng.poisson(2.0, n).clip(max=7)  # a patient's phenotypes after the first
    has_phenotype = clocks <= np.sort(clocks)[np.arange(n), n_further, None]
    loadings = np.zeros((n, N_PLANTED + 1))
    loadings[np.nonzero(has_phenotype)] = rng.gamma(1.5, size=has_phenotype.sum())
    loadings *= (1 - workload.background_share) / loadings.sum(axis=1, keepdims=True)
    loadings[:, -1] = workload.background_share
    volumes = rng.lognormal(sigma=0.9, size=(n, 1))
    loadings *= volumes * (workload.events * scale / volumes.sum())

    factors = [loadings, *code_factors]
    return PlantedTensor(_draw_tensor(factors, rng), factors)


def planted_cohort(n: int = 10_000, seed: int = 0) -> PlantedCohort:
    """Draw `n` patients with 50 phenotypes, of which ten minor ones drive both outcomes.

    An unsupervised fit of low rank spends itself on the major phenotypes, and predicts poorly.
    """
    check_whole("n", n, 1)
    rng = np.random.default_rng(seed)
    code_factors = []
    for size, length in ((247, 6), (816, 14)):  # diagnoses and medicines: all, and a phenotype's
        popularity = _draw_popularity(size, 0.8, rng)
        factor = np.tile(0.07 * popularity[:, None], N_PLANTED)
        for phenotype, weights in enumerate(rng.dirichlet([1] * length, N_PLANTED)):
            codes = rng.choice(size, length, replace=False, p=popularity)
            factor[codes, phenotype] += 0.93 * weights
        code_factors.append(factor)

    ranks = 1.0 + np.arange(N_PLANTED)  # the first phenotype is the commonest and the largest
    prevalence = (0.6 * ranks**-0.7).clip(min=0.03)
    has_phenotype = rng.binomial(1, prevalence, (n, N_PLANTED))
    loadings = has_phenotype * rng.gamma(2.0, size=(n, N_PLANTED)) / np.sqrt(ranks)
    loadings *= rng.lognormal(sigma=0.6, size=(n, 1))
    loadings *= 60 * n / loadings.sum()  # 60 events for an average patient

    # Ten phenotypes, none among the eight largest, drive the outcomes: seven up and three down.
    drivers = 8 + rng.permutation(N_PLANTED - 8)[:10]
    effects = rng.uniform(0.7, 1.5, 10) * np.repeat([1, -1], [7, 3])
    score = np.log1p(loadings[:, drivers]) @ effects
    score = (score - score.mean()) * (1.6 / (score.std() or 1))
    y_binary = rng.binomial(1, expit(score - 1.2))
    y_continuous = rng.normal(score, 1.6)
    factors = [loadings, *code_factors]
    return PlantedCohort(_draw_tensor(factors, rng), factors, y_binary, y_continuous)


class _Condition(NamedTuple):
    """One phenotype of `demo_cohort`."""

    prevalence: float  # at the age of 65
    per_decade: float  # the log odds of having it rise by this much with ten years of age
    events: float  # expected of a patient who has it
    risk: float  # the log odds of a hospital stay rise by this much with log1p(events)
    diagnoses: str  # the most frequent first
    medicines: str


# fmt: off
_CONDITIONS = (
    _Condition(0.45, 0.4, 16, 0.0,
               "Hypertension, Hyperlipidemia, Obesity, Prediabetes",
               "Lisinopril, Atorvastatin, Amlodipine, Hydrochlorothiazide, Losartan"),
    _Condition(0.25, 0.2, 18, 0.1,
               "Type 2 diabetes, Diabetic neuropathy, Obesity, Diabetic retinopathy",
               "Metformin, Insulin glargine, Glipizide, Empagliflozin, Gabapentin"),
    _Condition(0.28, 0.3, 13, 0.0,
               "Osteoarthritis, Low back pain, Sciatica, Osteoporosis",
               "Naproxen, Acetaminophen, Meloxicam, Tramadol, Gabapentin"),
    _Condition(0.22, -0.2, 14, 0.1,
               "Depression, Anxiety disorder, Insomnia",
               "Sertraline, Escitalopram, Trazodone, Bupropion"),
    _Condition(0.25, -0.3, 9, -0.2,
               "Allergic rhinitis, Asthma, Sinusitis, Eczema",
               "Fluticasone, Cetirizine, Albuterol, Montelukast"),
    _Condition(0.20, 0.1, 9, 0.0,
               "Gastroesophageal reflux, Gastritis, Hiatal hernia",
               "Omeprazole, Pantoprazole, Famotidine"),
    _Condition(0.14, 0.2, 10, 0.0,
               "Hypothyroidism, Hashimoto thyroiditis, Fatigue",
               "Levothyroxine, Liothyronine"),
    _Condition(0.12, 0.2, 10, 0.0,
               "Glaucoma, Cataract, Dry eye",
               "Latanoprost, Timolol, Artificial tears"),
    _Condition(0.10, 0.6, 7, 0.9,
               "Heart failure, Atrial fibrillation, Edema, Cardiomyopathy",
               "Furosemide, Carvedilol, Apixaban, Spironolactone, Digoxin"),
    _Condition(0.09, 0.4, 7, 0.8,
               "COPD, Shortness of breath, Pneumonia, Nicotine dependence",
               "Tiotropium, Albuterol, Prednisone, Azithromycin"),
    _Condition(0.08, 0.5, 6, 0.9,
               "Chronic kidney disease, Anemia, Hyperkalemia, Hypertension",
               "Sevelamer, Epoetin alfa, Calcitriol, Furosemide"),
    _Condition(0.05, 0.3, 6, 1.0,
               "Lung cancer, Nausea, Cancer pain, Neutropenia",
               "Ondansetron, Dexamethasone, Carboplatin, Oxycodone, Filgrastim"),
)
# fmt: on


def demo_cohort(n: int = 5_000, seed: int = 0) -> PlantedCohort:
    """Draw `n` synthetic patients with readable diagnoses and medicines, an age and a sex.

    `y_binary` stands for a hospital stay next year, and `y_continuous` for next year's cost in
    dollars. Both follow age and four rare conditions. Every rate is invented: this is no evidence
    about any disease or drug. The last column of the factors is a background.
    """
    check_whole("n", n, 1)
    rng = np.random.default_rng(seed)
    prevalence, per_decade, events, risk, *code_modes = map(
        np.array, zip(*_CONDITIONS, strict=True)
    )
    labels = []
    code_factors = []
    for code_lists in code_modes:
        members = [codes.split(", ") for codes in code_lists]
        names = np.unique(np.concatenate(members))
        factor = np.zeros((len(names), len(members) + 1))
        factor[:, -1] = 1  # the background
        for condition, codes in enumerate(members):
            factor[names.searchsorted(codes), condition] = 0.6 ** np.arange(len(codes))
        labels.append(names)
        code_factors.append(factor / factor.sum(axis=0))

    age = rng.normal(65, 12, n).clip(18, 89).round()
    decades = (age - 65) / 10
    log_odds = np.log(prevalence / (1 - prevalence)) + np.outer(decades, per_decade)
    has_condition = rng.binomial(1, expit(log_odds))
    loadings = has_condition * rng.gamma(3.0, events / 3, log_odds.shape)
    score = np.log1p(loadings) @ risk + 0.25 * decades
    stay = rng.binomial(1, expit(score - 2.6))
    cost = rng.lognormal(7.6 + 0.6 * score, 0.8).round()

    factors = [np.column_stack([loadings, rng.gamma(3.0, 0.5, n)]), *code_factors]
    ids = [f"synthetic-{number:05}" for number in range(1, n + 1)]
    X = _draw_tensor(
        factors, rng, labels=[ids, *labels], modes=["patient", "diagnosis", "medicine"]
    )
    X = X.with_covariates({"age": age, "sex": rng.choice(["female", "male"], n)})
    return PlantedCohort(X, factors, stay, cost)


def _draw_popularity(size: int, exponent: float, rng: np.random.Generator) -> Floats:
    """Return probabilities that follow a flat-headed power law, in a random order."""
    weights = 1 / (3.0 + rng.permutation(size)) ** exponent
    return weights / weights.sum()


def _draw_tensor(factors: list[NDArray], rng: np.random.Generator, **names: Any) -> CountTensor:
    """Draw Poisson counts from a 3-way CP model, a block of patients at a time."""
    loadings, diagnoses, medicines = factors
    shape = tuple(len(factor) for factor in factors)
    coords = []
    counts = []
    for start in range(0, shape[0], PATIENTS_PER_BLOCK):
        totals = rng.poisson(loadings[start : start + PATIENTS_PER_BLOCK])
        components = zip(totals.T, diagnoses.T, medicines.T, strict=True)
        *indices, values = np.hstack([_draw_component(*each, rng) for each in components])
        # A tensor adds up the entries that fell in one cell.
        block = CountTensor(np.transpose(indices), values, (len(totals), *shape[1:]))
        coords.append(block.coords + np.array([start, 0, 0], np.int32))
        counts.append(block.counts.astype(np.int32))
    all_coords = np.concatenate(coords)
    all_counts = np.concatenate(counts)
    del coords, counts  # free the blocks before the tensor is built
    return CountTensor(all_coords, all_counts, shape, **names)


def _draw_component(
    totals: NDArray, diagnosis: NDArray, medicine: NDArray, rng: np.random.Generator
) -> Integers:
    """Draw the codes of one component's events. Return (4, entries): three indices and a count."""
    patients = np.flatnonzero(totals)
    rows = np.flatnonzero(diagnosis)
    columns = np.flatnonzero(medicine)
    n_events = totals.sum()
    if len(patients) * len(rows) * len(columns) > 4 * n_events:  # mostly empty: event by event
        codes = [rng.choice(len(weights), n_events, p=weights) for weights in (diagnosis, medicine)]
        return np.array([patients.repeat(totals[patients]), *codes, np.ones(n_events, np.int64)])
    shares = np.outer(diagnosis[rows], medicine[columns])
    counts = rng.multinomial(totals[patients], shares.ravel()).reshape(-1, *shares.shape)
    p, d, m = np.nonzero(counts)
    return np.array([patients[p], rows[d], columns[m], counts[p, d, m]])
