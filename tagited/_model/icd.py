"""ICD-10-CM's names for a mode's codes, if the extra is installed and the codes are its own."""

import gc
import re
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

SHAPE = re.compile(r"[A-Z]\d[0-9A-Z](\.?[0-9A-Z]{1,4})?")
# ATC, ICPC, HCPCS and ICD-9 spell many codes as ICD-10 does, but none of them has these.
TELLTALE = re.compile(r"I\d\d.*|E[1-7]\d(\..*|.)?")
# These are spelled as ICD-10 codes too. ICD-9's other codes are numbers, which give it away.
ICD_9_V = re.compile(r"V\d\d\.?\d{0,2}")
ICD_9_E = re.compile(r"E(0[0-3]|[89]\d)\d{0,2}")
ICD_9_NUMBER = re.compile(r"\d{3}.*")
HCPCS = re.compile(r"[A-HJ-V]\d{4}")
ATC_GROUP = re.compile(r"[ABCDGHJLMNPRSV](0\d|1[0-6])")
# Most systems, cut to three characters, look like ICD-10's categories. So a mode of those needs a
# name that says what it holds, or so many that chance could not make them all valid.
OF_DIAGNOSES = re.compile("(?i)dx|diag|dgns|icd|condition|disease|problem|cause")
MANY_CATEGORIES = 50
LEAST_KNOWN = 0.95  # of the codes of that shape. A few are retired each year.


def icd_names(codes: Sequence[str], mode: str) -> list[str]:
    """Return a name for each code, or "". An empty name beats a wrong one."""
    codes = [code.upper() for code in codes]
    if not any(map(TELLTALE.fullmatch, codes)) or not find_spec("simple_icd_10_cm"):
        return [""] * len(codes)
    icd, shaped = _classification(), set(filter(SHAPE.fullmatch, codes))
    known, doubtful = set(filter(icd.is_valid_item, shaped)), set(filter(ICD_9_V.fullmatch, shaped))
    may_be_mixed = not OF_DIAGNOSES.search(mode)
    if any(map(ICD_9_NUMBER.fullmatch, codes)):  # or they are CPT's, which come with HCPCS
        doubtful.update(filter(ICD_9_E.fullmatch, shaped))
        doubtful.update(filter(HCPCS.fullmatch, shaped if may_be_mixed else ()))
    if any("." in code for code in shaped) or any(map(HCPCS.fullmatch, shaped - known - doubtful)):
        doubtful.update(filter(HCPCS.fullmatch, shaped))
    if any(len(code) > 3 for code in known - doubtful):  # so the codes are not rolled up
        doubtful.update(c for c in known if ATC_GROUP.fullmatch(c) and not icd.is_leaf(c))
    elif may_be_mixed:
        is_few = len(known) < MANY_CATEGORIES
        doubtful.update(known if is_few else filter(ATC_GROUP.fullmatch, known))
    clear = shaped - doubtful
    named = known & clear if len(known & clear) >= LEAST_KNOWN * len(clear) else set()
    return [icd.get_description(code) if code in named else "" for code in codes]


def _classification() -> ModuleType:
    """Importing it builds a large tree, and the collector's passes over that double the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return import_module("simple_icd_10_cm")
    finally:
        if was_enabled:
            gc.enable()
