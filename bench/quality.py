"""How good an optimum the default solver finds."""

from collections.abc import Iterator

from tagited import PoissonCP
from tagited.datasets import planted_tensor

from .cohorts import load_cohorts
from .tools import RANK, Options, poisson_loss, recovered, table


def on_planted(names: list[str], n_seeds: int) -> Iterator[tuple[str, ...]]:
    for name in names:
        gaps, counts = [], []
        for seed in range(n_seeds):
            planted = planted_tensor(name, seed)
            model = PoissonCP(RANK, random_state=seed).fit(planted.X)
            loss = poisson_loss(planted.X, model.factors_, model.weights_)
            gaps.append(f"{loss - poisson_loss(planted.X, planted.factors):+.3f}")
            counts.append(str(recovered(model.factors_, planted.factors)))
        yield name, ", ".join(gaps), ", ".join(counts)


def on_cohorts(options: Options) -> Iterator[tuple[object, ...]]:
    for cohort in (each for each in load_cohorts(options.cohorts) if each.is_linked):
        for rank in (10, 50):
            models = (
                PoissonCP(rank, random_state=0),
                PoissonCP(rank, solver="mu", max_iter=200, random_state=0),
            )
            ours, theirs = (
                poisson_loss(cohort.X, m.fit(cohort.X).factors_, m.weights_) for m in models
            )
            yield cohort.name, rank, f"{ours - theirs:+.3f}"


def run(options: Options) -> None:
    rows = on_planted(["small"], 1) if options.quick else on_planted(["small", "dense", "big"], 5)
    table(
        "Planted tensors, by seed",
        "Tensor | Loss per event above the planted model's | Recovered of 50",
        rows,
    )
    if options.cohorts:
        header = "Cohort | Rank | Loss per event above"
        table('Real cohorts, against 200 iterations of `solver="mu"`', header, on_cohorts(options))
