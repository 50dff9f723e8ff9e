"""When two cells mean the same, and when a cell means nothing."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import cache

# Compared without case, spaces or punctuation. `None` is not among them: it is a common name for a class.
PLACEHOLDER = re.compile(
    r"na|nan|null|nd|unk|unknown|missing(data|value)?|pending|tbd|undefined|no(data|result|value)"
    r"|un(available|specified|reported|labell?ed)"
    r"|not(available|applicable|reported|recorded|evaluated|assessed|known|done|tested|performed|specified|stated"
    r"|provided|given|determined|collected|allowedtocollect)"
)
# Punctuation alone, a spreadsheet's errors, TCGA's other codes, and what is a class without its dots (NR, KA, NAT).
PLACEHOLDER_FORM = re.compile(
    r"[-‐–—−?.'\"_/\\*\s]*|#[A-Z/0]+[!?]|\[(Discrepancy|Completed)\]|\\N|n[./]r\.?|k\. ?a\.?|(?-i:NaT)", re.IGNORECASE
)


def clean(cell: object) -> str:
    """Without the spaces around it, or the invisible characters that pasting brings along."""
    if cell is None:
        return ""
    return re.sub("[\u200b-\u200f\u2060\ufeff]", "", unicodedata.normalize("NFC", str(cell))).strip()


def folded(text: str) -> str:
    return " ".join(text.casefold().split())


def simplified(text: str) -> str:
    return re.sub(r"[\W_]", "", text.casefold())


def is_placeholder(text: str) -> bool:
    return bool(PLACEHOLDER_FORM.fullmatch(text) or ("+" not in text and PLACEHOLDER.fullmatch(simplified(text))))


def value_key(text: str) -> str:
    """What two spellings of one label or centre have in common: `Tumor ` and `tumor`, or `1`, `01` and `1.0`."""
    number = unicodedata.normalize("NFKC", text).replace(",", ".").replace("−", "-")
    if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?", number):
        return f"{Decimal(number).normalize():f}"
    return folded(text)


def id_key(text: str) -> str:
    """What survives of a slide's id in a spreadsheet or in pandas, which turn `007` into `7` and `7.0`."""
    whole = re.fullmatch(r"0*(\d+)(?:[.,]0+)?", text)
    return whole[1] if whole else folded(text)


@cache  # each fold asks again
def patient_key(text: str) -> str:
    """What two spellings of one patient have in common: `7`, `007` and `7.0`, or `P-07` and `p7`."""
    text = unicodedata.normalize("NFKC", text)
    if re.fullmatch(r"[1-9]\d{0,2}([,.' ]\d{3})+", text):  # thousands
        text = re.sub(r"\D", "", text)
    return " ".join(part.lstrip("0") or "0" for part in re.findall(r"\d+|[^\W\d_]+", id_key(text))) or text


def commonest_spellings(texts: Iterable[str], key: Callable[[str], str]) -> dict[str, str]:
    """From each text to the commonest of those that mean the same."""
    counts = Counter(texts)
    best = {key(text): text for text in sorted(counts, key=lambda text: (counts[text], text))}
    return {text: best[key(text)] for text in counts}


def slide_names(ids: Iterable[str]) -> str:
    """A bag's, in one cell."""
    return "; ".join(sorted(ids))
