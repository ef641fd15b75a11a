"""Small seeded tensors for the tests of solvers and estimators."""

from functools import cache
from itertools import pairwise, product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tagited import CountTensor
from tagited._tables.joins import find_positions
from tagited._tensor.operations import recode, recount
from tagited.datasets import demo_cohort

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"
needs_shared_data = pytest.mark.skipif(not SHARED_DATA.is_dir(), reason="no reference data")


def sampled(shape=(120, 12, 15), rank=3, events=30, seed=0):
    """Return a tensor drawn from sparse random factors, and those factors."""
    rng = np.random.default_rng(seed)
    factors = [rng.gamma(0.5, 2 * events / rank, (shape[0], rank))]
    factors += [rng.dirichlet(np.full(size, 0.2), rank).T for size in shape[1:]]
    counts = rng.poisson(dense_model(factors))
    return CountTensor(np.argwhere(counts), counts[counts > 0], shape), factors


def dense_model(factors, weights=1):
    terms = factors[0] * weights
    for factor in factors[1:]:
        terms = terms[..., None, :] * factor
    return terms.sum(axis=-1)


@cache
def labelled():
    """Return a tensor, classes and values; both outcomes follow its first phenotype."""
    X, factors = sampled((300, 12, 15))
    values = np.log1p(factors[0][:, 0]) + np.random.default_rng(1).normal(0, 0.5, len(X))
    return X, (values > np.median(values)).astype(int), values


@cache
def demo(n=1500):
    return demo_cohort(n)


def as_counted(model, X):
    """Each patient's events as a model of linked pairs counts them, if not once."""
    damp = (lambda x: np.log2(1 + x)) if getattr(model, "repeats_", "") == "damped" else np.array
    return sum(recount(part, damp(part.counts)).events for part in X.parts)


def poisson_loss(model, X):
    """Σ m − x log m per event, from a model's public factors."""
    terms = np.prod([factor[X.coords[:, n]] for n, factor in enumerate(model.factors_)], axis=0)
    return (model.weights_.sum() - X.counts @ np.log(terms @ model.weights_)) / X.counts.sum()


def similarities(fitted, planted):
    """The product of the code modes' cosines, for each fitted and each planted component."""
    unit = [[f / (np.linalg.norm(f, axis=0) + 1e-300) for f in fs[1:]] for fs in (fitted, planted)]
    return np.prod([ours.T @ theirs for ours, theirs in zip(*unit, strict=True)], axis=0)


def grouped(n, n_groups, n_codes, seed=0):
    """Return long-tailed noise with planted groups of ten codes, those, and who has each."""
    rng = np.random.default_rng(seed)
    popularity = rng.permutation(1 / (np.arange(n_codes) + 10))
    groups = rng.permutation(n_codes)[: 10 * n_groups].reshape(n_groups, 10)
    patients = np.arange(n).repeat(rng.poisson(6 * rng.lognormal(0, 0.5, n)))
    codes = rng.choice(n_codes, len(patients), p=popularity / popularity.sum())
    has = rng.random((n, n_groups)) < 2 / max(n_groups, 20)
    members, planted = has.nonzero()
    is_coded = rng.random((len(members), 10)) < 0.45
    coords = np.c_[
        np.r_[patients, members.repeat(is_coded.sum(axis=1))],
        np.r_[codes, groups[planted][is_coded]],
    ]
    return CountTensor(coords, np.ones(len(coords)), (n, n_codes)), groups, has


def with_codes(X, labels):
    """Return X over other vocabularies, one per code mode, without the codes that those lack."""
    places = list(map(find_positions, X.labels[1:], labels))
    return recode(X, places, [np.array(codes) for codes in labels])


@cache
def crossed_table(n):
    """Return each diagnosis with each drug, as a left join gives them, and labels.

    Every third patient has no drug.
    """
    X = demo(n).X
    rows = []
    for p, (start, stop) in enumerate(pairwise(X.indptr)):
        diagnoses, drugs = (X.labels[m + 1][np.unique(X.codes[start:stop, m])] for m in range(2))
        rows += product([f"p{p:04}"], diagnoses, drugs if p % 3 else [None])
    labels = pd.DataFrame({"id": [f"p{p:04}" for p in range(n)], "y": demo(n).y_binary})
    return pd.DataFrame(rows, columns=["id", "dx", "rx"]), labels
