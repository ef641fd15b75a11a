"""Each method, from the patients' records to the model. docs/method.md has the mathematics."""

from collections.abc import Mapping
from functools import partial

from .._blocks import Blocks
from .._kernels import one_blas_thread
from .._model import LOSSES, Trial, Vocabulary
from .core.assembly import Fit
from .core.log import Log
from .core.records import Records, cut_into_blocks
from .core.settings import Settings
from .cp_apr.assembly import assemble
from .cp_apr.descent import descend, thin
from .cp_apr.start import set_up
from .heads.supervision import Supervision
from .heads.tasks import Task
from .paper.strength import choose_strength, guided_steps
from .sparse.assembly import assemble_sparse
from .sparse.cooccurrence import Cooccurrence, count_cooccurrence
from .sparse.definitions import DefinedPhenotypes, impose_definitions
from .sparse.discovery import find_cards
from .sparse.risks import estimate_code_effects
from .sparse.selection import select_phenotypes
from .sparse.training import TrainingData, read_training


@one_blas_thread
def fit_model(
    records: Blocks[Records],
    vocabulary: Vocabulary,
    tasks: Mapping[str, Task],
    settings: Settings,
) -> Fit:
    """Fit the method that the settings name. Without `tasks`, the fit is unsupervised."""
    if empty := [mode.name for mode in vocabulary.code_modes if not mode.size]:
        raise ValueError(f"X has no events to fit in {empty[0]!r}, which has no codes.")
    supervision = Supervision.learn(records, vocabulary, tasks)
    # A start for the patient factor, like a task on codes, needs all the patients in one block.
    starts_from_factors = settings.skips_search and not settings.is_sparse
    if not (supervision.code_tasks or starts_from_factors):
        records = cut_into_blocks(records, settings)
    if settings.is_sparse:
        training = read_training(records, vocabulary, supervision, settings)
        return fit_sparse(training, count_cooccurrence(training), settings)
    fit_dense = fit_paper if settings.method == "joint" else fit_cp_apr
    return fit_dense(records, vocabulary, supervision, settings)


@one_blas_thread
def fit_sparse(training: TrainingData, cooccurrence: Cooccurrence, settings: Settings) -> Fit:
    """Fit the default: cards of co-occurring codes, and lone codes for the risk that they miss."""
    refit = partial(fit_sparse, training, cooccurrence)
    log = Log(settings)
    code_effects = estimate_code_effects(training, settings.guidance)
    cards = find_cards(training, cooccurrence, code_effects, settings, log)
    defined = DefinedPhenotypes.from_settings(training, settings)
    if settings.definitions:
        training, cards = impose_definitions(defined, cards, training, settings, log)
    selection = select_phenotypes(training, cards, defined, code_effects, settings)
    record = log.record(training.n_patients, code_effects.guidance)
    model, loadings = assemble_sparse(training, selection, defined, settings, record)
    return Fit(model, loadings, lambda settings: refit(settings).model)


def fit_cp_apr(
    records: Blocks[Records], vocabulary: Vocabulary, supervision: Supervision, settings: Settings
) -> Fit:
    """Fit dense phenotypes without the labels, and then any heads on them."""
    problem, state = set_up(records, vocabulary, supervision, settings)
    state = descend(problem, state)
    problem, state = thin(problem, state)
    model, loadings = assemble(problem, state)
    return Fit(model, loadings, lambda _: model)


@one_blas_thread
def fit_paper(
    records: Blocks[Records], vocabulary: Vocabulary, supervision: Supervision, settings: Settings
) -> Fit:
    """Fit the paper's method: dense phenotypes, from the counts and the labels at once."""
    for encoder in supervision.encoders:
        if LOSSES[loss := encoder.task.loss].kernel_code is None:
            raise ValueError(f"The paper's method has no loss {loss!r}: use method='projected'.")
    problem, state = set_up(records, vocabulary, supervision, settings)
    if settings.guidance in (0, "auto"):
        state = descend(problem, state)
    problem, state = thin(problem, state)
    trials: list[Trial] = []
    if not problem.n_nonzeros:
        strength = 0.0
    elif settings.guidance == "auto":
        strength, state, trials = choose_strength(problem, state)
    else:
        strength = float(settings.guidance)
    if strength:
        steps = guided_steps(problem, state, strength, supervision.code_tasks)
        state = problem.log.run_stage("guide", steps)
    model, loadings = assemble(problem, state, strength, trials)
    refit = partial(fit_paper, records, vocabulary, supervision)
    return Fit(model, loadings, lambda settings: refit(settings).model)
