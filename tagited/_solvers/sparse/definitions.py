"""Phenotypes whose codes the user has listed. One of a single code is a lone code."""

from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array, hstack

from ..._types import Integers, Mask
from ..core.log import Log
from ..core.settings import Settings
from .table import Cards
from .training import Training
from .weights import learn_weights, raise_to_bounds


class Defined(NamedTuple):
    cards: csr_array  # (codes, defined cards), of ones
    lone_codes: Integers
    is_lone: Mask  # by definition, in the user's order

    @classmethod
    def of(cls, training: Training, settings: Settings) -> Self:
        definitions = settings.definitions or {}
        numbers = {declared: number for number, declared in enumerate(training.declared.tolist())}
        listed = [
            sorted(numbers[c] for c in codes if c in numbers) for codes in definitions.values()
        ]
        names = dict[tuple, str]()
        for name, codes in zip(definitions, map(tuple, listed), strict=True):
            if codes and names.setdefault(codes, name) != name:
                raise ValueError(
                    f"In this data, {names[codes]!r} and {name!r} have the same codes."
                )
        cards = [codes for codes in listed if len(codes) != 1]
        entries = np.array([(code, n) for n, codes in enumerate(cards) for code in codes], int)
        rows, columns = entries.reshape(-1, 2).T
        return cls(
            csr_array((np.ones(len(rows)), (rows, columns)), (training.n_codes, len(cards))),
            np.array([codes[0] for codes in listed if len(codes) == 1], int),
            np.array([len(codes) == 1 for codes in listed], bool),
        )


def impose_definitions(
    defined: Defined, found: Cards, training: Training, settings: Settings, log: Log
) -> tuple[Training, Cards]:
    """Put the defined cards first, and then the other cards that were found.

    A defined card that was found anyway keeps its weights. An edited one takes its codes from the
    others, which go on taking the rest of the events, whether or not they are shown.
    """
    listed = defined.cards
    sizes = listed.sum(axis=0)
    shared = (listed.T @ found.events.sign()).tocoo()
    shared.data = (shared.data == sizes[shared.row]) & (
        shared.data == found.sum_by_card()[shared.col]
    )
    is_edited = (shared.sum(axis=1) == 0) & (sizes > 0)
    edited = listed.multiply(is_edited)
    others = found.only(shared.sum(axis=0) == 0).events.multiply((edited.sum(axis=1) == 0)[:, None])
    starts = found.events @ shared.T + edited.multiply(training.code_events[:, None])
    cards = Cards(found.events, listed).with_events(hstack([starts, others]))
    if not is_edited.any():
        return training, cards
    # A linked cell goes only to a card that lists all its codes, so never to one without a mode.
    has_mode = np.array([training.modes == mode for mode in range(len(training.used))]) @ edited > 0
    parts = np.array(training.counting.layout(training.vocabulary.layout).part_of_mode)
    if any((has_mode[parts == part] != has_mode[mode]).any() for mode, part in enumerate(parts)):
        training = training.counted_by_code()
    cards = log.run("fit", learn_weights(cards, training, settings))
    return training, raise_to_bounds(cards, training, settings)
