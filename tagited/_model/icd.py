"""ICD-10-CM's names for a mode's codes, if the extra is installed and the codes are its own."""

import re
from collections.abc import Sequence
from importlib.util import find_spec

SHAPE = re.compile(r"[A-Z]\d[0-9A-Z](\.?[0-9A-Z]{1,4})?")
# ATC, ICPC, HCPCS and ICD-9 spell many codes as ICD-10 does, but none of them has these.
TELLTALE = re.compile(r"I\d\d.*|E[1-7]\d(\..*|.)?")
# Without their point, ICD-9's V-codes and E-codes read as ICD-10's. Its other codes are numbers.
V_CODE, E_CODE, ICD_9 = (
    re.compile(r"V\d\d\.?\d{0,2}"),
    re.compile(r"E(0[0-3]|[89]\d)\d{0,2}"),
    re.compile(r"\d{3}.*"),
)
LEAST_KNOWN = 0.95  # of the codes of that shape. A few are retired each year.


def icd_names(codes: Sequence[str]) -> list[str]:
    """Return a name for each code, or "". No name is better than another system's."""
    codes = [code.upper() for code in codes]
    if not any(map(TELLTALE.fullmatch, codes)) or not find_spec("simple_icd_10_cm"):
        return [""] * len(codes)
    import simple_icd_10_cm as icd  # which takes seconds

    doubtful = [V_CODE, E_CODE] if any(map(ICD_9.fullmatch, codes)) else [V_CODE]
    clear = {c for c in codes if SHAPE.fullmatch(c) and not any(d.fullmatch(c) for d in doubtful)}
    names = {code: icd.get_description(code) for code in clear if icd.is_valid_item(code)}
    is_icd = len(clear) - len(names) <= (1 - LEAST_KNOWN) * len(clear)
    return [names.get(code, "") if is_icd else "" for code in codes]
