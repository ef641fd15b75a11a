"""Bringing the contents of an earlier model file up to the present format, in place."""

from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
from scipy.sparse import coo_array

from .._tables import to_shares
from .._types import Floats
from .covariates import Covariate, list_contrasts


def migrate(header: dict[str, Any], arrays: dict[str, Any]) -> None:
    """Apply each step from the header's format onwards. An unknown format is left as it is."""
    for version, step in enumerate([_from_format_1, _from_format_2], 1):
        if header["format"] == version:
            step(header, arrays)
            header["format"] += 1


def to_triplets(matrix: Any) -> Floats:
    """Return a matrix's nonzeros as an array of shape (3, nonzeros): rows, columns and values."""
    entries = coo_array(matrix)
    return np.array([*entries.coords, entries.data], float)


def _from_format_1(header: dict[str, Any], arrays: dict[str, Any]) -> None:
    """Format 1 had one optional side matrix, and the command line kept its data as metadata."""
    patient, *modes = header["modes"]
    cli_data = header["metadata"] if "classes" in header["metadata"] else {}
    rollup = cli_data.get("rollup", {})
    code_modes = [
        {"name": name, "codes": codes, "rollup": [rollup[name]] if name in rollup else []}
        for name, codes in zip(modes, header["codes"], strict=True)
    ]
    parts = [code_modes]
    weights = [arrays["weights"]]
    with suppress(KeyError):  # there may be no side matrix, and `in` does not search the archive
        weights.append(arrays["side_weights"])
        parts = [code_modes[:-1], code_modes[-1:]]
        arrays[f"factor_{len(modes)}"] = arrays["side_factor"]
    # The codes' shares were not saved, but the factors reproduce them.
    events_by_mode = [events for part, events in zip(parts, weights, strict=True) for _ in part]
    for n, events in enumerate(events_by_mode, 1):
        arrays[f"shares_{n}"] = arrays[f"factor_{n}"] @ to_shares(events)
    # A weight of zero did not yet take a phenotype out of the projection.
    arrays["weights"] = np.where(np.any(weights, axis=0), weights, 1e-300)
    if "outcomes" not in header:
        header.update(outcomes=[], covariates=[], guidance=0, trials=[])
        arrays["coef"] = arrays["effects"] = np.empty((0, len(weights[0])))
        arrays["intercept"] = np.empty(0)
    for outcome in header["outcomes"]:
        outcome["class_names"] = cli_data.get("classes", {}).get(outcome["name"])
        outcome["is_logged"] = outcome["name"] in cli_data.get("logged", ())
    n_outputs, rank = arrays["effects"].shape
    covariates = msgspec.convert(header["covariates"], list[Covariate])
    other_effects, _ = list_contrasts({}, covariates)
    arrays["intervals"] = np.full((n_outputs, rank + len(other_effects), 2), np.nan)
    # A saved None meant that rows were counted, which is now "".
    counts = [(cli_data[key] or "") if key in cli_data else None for key in ("count", "side_count")]
    last_stage, *_ = header["history"][-1]
    header.update(
        patient=patient,
        parts=parts,
        count_columns=counts[: len(parts)],
        counting={},
        volume=[],
        n_patients=None,
        unknown_share=0.6,  # it was not recorded, so allow for many rare codes
        stops=[(last_stage, "tolerance" if header["converged"] else "max_iter")],
    )


def _from_format_2(header: dict[str, Any], arrays: dict[str, Any]) -> None:
    """Format 2 had dense phenotypes alone, stored whole."""
    for n in range(sum(map(len, header["parts"]))):
        arrays[f"factor_{n + 1}"] = to_triplets(arrays[f"factor_{n + 1}"])
    arrays["member_levels"] = np.full(arrays["effects"].shape, np.nan)
    arrays["volume_means"] = np.zeros(len(header["volume"]))
    counts_rows = [False] * len(header["parts"])
    header.update(length_power=0, has_patient_weights=False, passes=None, counts_rows=counts_rows)
