"""The same estimators on a `dask.distributed` cluster. See docs/dask.md."""

from .._checks import requires_extra

with requires_extra("dask"):
    from ._cohort import ClusterCohort
    from ._events import read_events
    from ._models import fit, predict, predict_proba, transform

__all__ = ["ClusterCohort", "fit", "predict", "predict_proba", "read_events", "transform"]
