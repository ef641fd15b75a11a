"""Phenotypes whose codes the user has listed. One of a single code is a lone code."""

from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array, hstack

from ..._types import Integers, Mask
from ..core.log import Log
from ..core.settings import Settings
from .cards import Cards
from .training import TrainingData
from .weights import apply_min_weight, learn_weights


class DefinedPhenotypes(NamedTuple):
    """The user's definitions, over the codes in use."""

    cards: csr_array  # (codes, defined cards), of ones
    lone_codes: Integers
    is_lone: Mask  # by definition, in the user's order

    @classmethod
    def from_settings(cls, training: TrainingData, settings: Settings) -> Self:
        """Renumber the definitions' codes, and leave out those that are not in use."""
        numbers = {declared: number for number, declared in enumerate(training.declared.tolist())}
        names = dict[tuple, str]()  # by codes
        code_lists = []
        for name, declared_codes in (settings.definitions or {}).items():
            codes = tuple(sorted(numbers[code] for code in declared_codes if code in numbers))
            if codes and codes in names:
                raise ValueError(
                    f"In this data, {names[codes]!r} and {name!r} have the same codes."
                )
            names[codes] = name
            code_lists.append(codes)
        cards = [codes for codes in code_lists if len(codes) != 1]
        entries = np.array([(code, n) for n, codes in enumerate(cards) for code in codes], int)
        rows, columns = entries.reshape(-1, 2).T
        return cls(
            csr_array((np.ones(len(rows)), (rows, columns)), (training.n_codes, len(cards))),
            np.array([codes[0] for codes in code_lists if len(codes) == 1], int),
            np.array([len(codes) == 1 for codes in code_lists], bool),
        )


def impose_definitions(
    defined: DefinedPhenotypes, found: Cards, training: TrainingData, settings: Settings, log: Log
) -> tuple[TrainingData, Cards]:
    """Put the defined cards first, and then the other cards that were found.

    A defined card that was found anyway keeps its weights. An edited one takes its codes from the
    others, which go on taking the rest of the events, whether or not they are shown.
    """
    defined_cards = defined.cards
    sizes = defined_cards.sum(axis=0)
    # (defined, found). Two cards are the same if they share as many codes as the larger has.
    is_same = (defined_cards.T @ found.events.sign()).tocoo()
    is_same.data = is_same.data == np.maximum(sizes[is_same.row], found.sizes[is_same.col])
    is_edited = (is_same.sum(axis=1) == 0) & (sizes > 0)
    edited = defined_cards.multiply(is_edited)

    unedited = found.events @ is_same.T
    initial = unedited + edited.multiply(training.code_events[:, None])
    is_free = edited.sum(axis=1) == 0  # by code: whether no edited card lists it
    undefined = found.select(is_same.sum(axis=0) == 0)
    others = undefined.events.multiply(is_free[:, None])
    cards = Cards(found.events, defined_cards).with_events(hstack([initial, others]))
    if not is_edited.any():
        return training, cards
    # If no linked cell could go to some card, all are fitted to the modes' totals instead.
    is_recounted = _lacks_linked_mode(edited, training)
    if is_recounted:
        training = training.count_by_code()
    learned = log.run_stage("fit", learn_weights(cards, training, settings))
    learned = apply_min_weight(learned, training, settings)
    if is_recounted:
        return training, learned
    relearned = learned.events[:, : len(sizes)].multiply(is_edited)
    return training, cards.with_events(hstack([unedited + relearned, others]))


def _lacks_linked_mode(cards: csr_array, training: TrainingData) -> bool:
    """Whether a card has only some modes of a linked part, so that no cell could go to it."""
    is_in_mode = np.arange(training.n_modes)[:, None] == training.modes  # (modes, codes)
    has_mode = is_in_mode @ cards > 0  # (modes, cards)
    parts = np.array(training.layout.part_of_mode)
    return any((has_mode[parts == part] != has_mode[mode]).any() for mode, part in enumerate(parts))
