"""What the class of an outlined region says about it."""

import re
from enum import Enum, auto


class Meaning(Enum):
    LESION = auto()
    HOLE = auto()  # cut out of the rest
    OTHER = auto()  # neither counts nor cuts, like a region of interest around a lesion
    UNKNOWN = auto()


HOLES = {"_2", "exclusion", "normal", "negative", "benign", "ignore", "ignore*", "stroma"}
LESIONS = {"_0", "_1", "positive", "invasive", "in situ", "micro", "macro"}  # only as the whole name
UNCLASSIFIED = re.compile(r"|none|null|unclassified|(annotation group|layer) ?\d*")  # also ASAP's and ImageScope's own
INTENSITIES = {"positive", "negative", "1+", "2+", "3+"}  # which QuPath appends to a class
LESION_WORD = re.compile(
    r"tumou?rs?|lesions?|cancer(s|ous)?|malignan(t|cy)|neoplas\w+|(micro|macro)?metasta\w+|dysplas\w+|[dl]cis|itc"
    r"|(?!non)\w*(carcin|sarc|melan|lymph|gli|blast)omas?"
)
OTHER_WORD = re.compile(
    r"immune|lymphocytes?|inflammat\w+|necro\w+|fat|adipose|vessels?|blood|muscle|background|glass|art[ei]facts?|folds?"
    r"|pen|ink"
)
PLACES = {"tissue", "region", "roi", "other"}  # only as the whole name: `Tumor region` is tumour
# Beside a lesion's name these deny it, or leave it in doubt: `non-tumor`, `tumor bed`, `tumor stroma`.
DOUBTS = {"no", "non", "not", "free", "without", "adjacent", "peri", "bed", "stromal", "tils", "excluded", *HOLES}


def meaning(name: str, within: tuple[str, ...] = (), label: str = "") -> Meaning:
    """By its own class, else by the nearest group whose name says something. `label` is a name for the lesion too."""
    named = [text for each in (name, *within) if not UNCLASSIFIED.fullmatch(text := _folded(each))]
    if known := [found for each in named if (found := _meaning(each, _folded(label))) != Meaning.UNKNOWN]:
        return known[0]
    return Meaning.LESION if UNCLASSIFIED.fullmatch(_folded(name)) else Meaning.UNKNOWN


def _meaning(name: str, label: str) -> Meaning:
    base, *derived = (part.strip() for part in name.split(":"))
    parts = [base, *(part for part in derived if part not in INTENSITIES)]
    words = re.findall(r"[^\W\d_]+", " ".join(parts))
    if base in HOLES:
        return Meaning.HOLE
    if label and _spaced(label) in (_spaced(name), _spaced(": ".join(parts))):
        return Meaning.LESION
    if base.endswith("*"):  # QuPath's mark for a class that is not measured
        return Meaning.OTHER
    other = any(map(OTHER_WORD.fullmatch, words))
    if base in LESIONS or (label and label in parts) or any(map(LESION_WORD.fullmatch, words)):
        return Meaning.UNKNOWN if other or DOUBTS.intersection(words) else Meaning.LESION
    return Meaning.OTHER if other or base.rstrip(" _0123456789") in PLACES else Meaning.UNKNOWN


def _spaced(name: str) -> str:
    return re.sub(r"[-_ ]+", " ", name)


def _folded(name: str) -> str:
    return " ".join(name.casefold().split())
