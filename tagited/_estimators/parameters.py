"""The estimators' parameters: their descriptions, each written once, and their form in a file."""

import dataclasses
import inspect
import re
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from .._solvers import Task

Class = TypeVar("Class", bound=type)

PARAMETERS = """\
n_components : int or "auto"
    The number of phenotypes. In the default method "auto" takes every cluster of codes that
    co-occur and each lone code that helps, and a number keeps the most useful. For dense phenotypes
    it includes any background, and "auto" takes up to about 50.
tasks : {name: Task, or the name of a loss}
    For example {"stay": "log", "expense": "quadratic", "chronic": Task("log", "diagnosis")}.
loss : str
    For classes "log" or "hinge", which both give calibrated probabilities. For numbers
    "quadratic", or "tweedie" for the expected value of a skewed amount, such as cost.
class_weights : "balanced" or {class: weight}, optional
    They shift the probabilities.
horizon : float, optional
    The time by which `predict_proba` and the report state the risk. By default the end of
    follow-up if many share it, and else the time that a tenth of the patients reached.
mode : int or str
    The position or name of the mode whose rows are labelled; 0 is the patient.
method : "projected" or "joint"
    "projected" is the default method: sparse phenotypes of codes that co-occur, and a head on the
    loadings that a new patient would get. "joint" is the paper's method: dense phenotypes, with
    the loss on the training patients' own rows.
repeats : "auto", "once", "damped" or "all"
    What the default method counts: each of a patient's codes once, or for a cell with x events
    log2(1 + x), or x. "auto" takes "damped" if the counts measure intensity, and "once" if they
    look like refills.
pairs : "auto", "linked" or "crossed"
    Whether the codes of a cell belong together. If they were merely crossed, the default method
    reads each mode's totals. "auto" does so if nearly every possible pair of a patient is there.
guidance : "auto" or float
    The weight of the labels; 0 is unsupervised. In the default method it multiplies the evidence
    that two groups of codes differ in risk, and "auto" is 1 if any code predicts beyond chance.
shareable : "auto" or bool
    Fit only what may be saved, so that a loaded model predicts exactly as this one: no code
    that fewer than 11 patients have, and no phenotype that is mostly one patient. "auto" does
    so for the default method and solver. Otherwise `save` leaves those out.
definitions : path or frame with the columns phenotype, mode and code, optional
    Fit exactly these phenotypes, as in a reviewed phenotypes.csv, and learn only their weights and
    the head. In a code, * stands for any text. A larger `n_components` discovers the rest.
solver : "auto" or "mu"
    "mu" is CP-APR with multiplicative updates, for comparison with other tools. Its phenotypes
    are dense, and only method="joint" guides them.
init : one matrix per mode, optional
    A start, with weights of 1. The default method takes each column's heavy codes.
max_iter : int
    The limit on outer iterations in each stage of the fit.
max_inner_iter : int
    The passes in one outer iteration; for "mu", the updates of each mode. In the default
    supervised method an iteration is one pass.
tol : float
    With solver="auto", stop when a pass gains less than this per event; with "mu", when the KKT
    conditions hold to within it. The default supervised method stops at a fixed multiple of it.
min_weight : float, or one per code mode
    If above 0, each code's weight in a phenotype is zero or at least this. With dense phenotypes,
    the last is then a background that takes the remaining events.
seeds : {name: list of codes}, optional
    Phenotypes to grow from known codes. They come first. Write (mode, code) for a code that is
    in several modes.
distinctness : float
    The weight of a penalty on phenotypes that share codes; 0.1 is mild and 1 is strong.
allow_drift : bool
    Whether to score, with a warning, a batch that seems coded otherwise than the training data:
    with many unknown codes, or a covariate in other units or categories. It is not saved.
dtype : float32 or float64, optional
    The precision of the passes over dense phenotypes. By default "mu", the joint method and the
    projection use float64, and the others float32. Everything else is float64.
n_threads : int, optional
    By default all that OpenMP's limit, the affinity and the CPU quota allow. Results do not
    depend on it.
random_state : int, Generator or RandomState, optional
    The seed of the joint method's held-out labels, and of the start of "mu". Nothing else is
    random.
verbose : bool
    Show progress on standard error.
"""
ATTRIBUTES = """\
model_ : Model
    The fitted model as one frozen value. The other attributes are views of it.
n_components_ : int
weights_ : array of shape (n_components,)
    Each phenotype's events, as they were counted.
factors_ : one matrix per mode
    Columns sum to 1, or to 0 where a phenotype lacks the mode. The patients' matrix has no rows
    after `load`.
side_weights_, side_factor_ : the same for the second part, or None
code_factors_ : {mode: matrix}
    The code factors of all the parts.
phenotype_names_ : list of str
prevalence_ : array of shape (n_components,)
    The share of training patients with each phenotype; NaN if that would reveal 1 to 10.
objective_history_, n_iter_, converged_
    The last stage's objective per event after each iteration, their number, and whether it
    met its tolerance.
history_, stops_ : lists of (stage, objective, poisson, seconds) and of (stage, why it stopped)
n_features_in_, feature_names_in_
    The number of codes in mode 1 and, if they are text, those codes.
metadata_ : dict
    JSON data of your own, saved with the model.
"""
SUPERVISED_ATTRIBUTES = """\
coef_, intercept_ : arrays of shape (outputs, features) and (outputs,)
    The head, on log1p(`transform(X)`) × a length scale, then volume, then the encoded covariates.
length_power_ : float
    The length scale is (1 + the patient's number of distinct codes) ** -length_power_.
output_names_ : list of str
guidance_, guidance_trials_
    The strength used and, where several were tried (the joint method),
    each one's (strength, validation_loss, likelihood_cost).
repeats_, pairs_ : str
    How the events were counted.
"""


def add_parameter_docs(estimator: Class) -> Class:
    """Put the descriptions of an estimator's parameters and attributes after its summary."""
    names = {field.name for field in dataclasses.fields(estimator)}
    all_entries = re.split(r"(?m)^(?=\w)", PARAMETERS)  # each starts on an unindented line
    entries = [entry for entry in all_entries if entry.partition(" ")[0] in names]
    attributes = ATTRIBUTES + (SUPERVISED_ATTRIBUTES if "guidance" in names else "")
    summary, mark, examples = inspect.cleandoc(estimator.__doc__ or "").partition("\n\nExamples")
    sections = f"Parameters\n----------\n{''.join(entries)}\nAttributes\n----------\n{attributes}"
    estimator.__doc__ = f"{summary}\n\n{sections.rstrip()}{mark}{examples}"
    return estimator


def pack_parameters(value: Any) -> Any:
    """Return JSON data that keeps tasks, and the types of a mapping's keys."""
    if isinstance(value, Task):
        return {"task": pack_parameters(vars(value))}
    if isinstance(value, Mapping):
        return {"items": [[key, pack_parameters(item)] for key, item in value.items()]}
    if isinstance(value, np.ndarray):
        return pack_parameters(value.tolist())
    if isinstance(value, list | tuple | set):
        return [pack_parameters(item) for item in value]
    return value


def unpack_parameters(value: Any) -> Any:
    """Undo `pack_parameters`."""
    if isinstance(value, dict) and "task" in value:
        return Task(**unpack_parameters(value["task"]))
    if isinstance(value, dict):
        return {key: unpack_parameters(item) for key, item in value["items"]}
    return value
