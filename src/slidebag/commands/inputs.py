"""The slides named on a command line."""

from collections import Counter, defaultdict
from pathlib import Path

from slidebag.errors import SlidebagError, listing, raise_all
from slidebag.naming import dicom
from slidebag.naming.slide_files import (
    DICOM_SUFFIXES,
    SLIDE_SUFFIXES,
    converter_advice,
    files_under,
    folder_name,
    series_of,
    shared_name,
    stem,
)


def named_slides(given: list[Path], suffixes: tuple[str, ...] = SLIDE_SUFFIXES) -> dict[str, Path]:
    """By the name that their outputs will have. A folder stands for the slides anywhere under it."""
    found = [slide for path in given for slide in (_slides_under(path, suffixes) if path.is_dir() else [path])]
    slides = list({path.resolve(): path for path in map(_standing_for, found)}.values())
    names = _names(slides)
    groups = defaultdict(list)
    for path, name in names.items():
        groups[name.casefold()].append(path)
    raise_all(
        f"{listing(paths)} have the same name, so their outputs would collide. Rename one of them."
        for paths in groups.values()
        if len(paths) > 1
    )
    return {name: path for path, name in names.items()}


def _slides_under(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """Every other file is named, unless it is hidden or is part of a slide."""
    files = sorted(path for path in files_under(folder) if not path.name.startswith("."))
    slides = dict.fromkeys(path for path in files if _is_wanted(path, suffixes))
    mirax = {path.with_suffix("") for path in slides if path.suffix.lower() == ".mrxs"}
    others = [path for path in files if path not in slides and path.parent not in mirax]
    advice = {path: text for path in others if (text := converter_advice(path))}
    if not slides:
        empty = f"{folder} holds no file that ends in {listing(suffixes)}. Check the folder."
        raise SlidebagError("\n".join([empty, *advice.values()]))
    kind = "a slide" if suffixes == SLIDE_SUFFIXES else "a feature file"
    for path in others:
        print(f"Passed over: {advice.get(path, f'{path} is not {kind}.')}")
    return list(slides)


def _is_wanted(path: Path, suffixes: tuple[str, ...]) -> bool:
    if DICOM_SUFFIXES[0] in suffixes and series_of(path):
        return True
    is_other_dicom = path.suffix.lower() in DICOM_SUFFIXES and dicom.header(path)
    return path.name.lower().endswith(suffixes) and not is_other_dicom


def _names(slides: list[Path]) -> dict[Path, str]:
    """DICOM files often have the same names in every folder, so a series takes the first of its own that is free."""
    series = {path: parts for path in slides if (parts := series_of(path))}
    alone = {folder: _holds_one_slide(folder) for folder in {path.parent for path in series}}
    choices = {path: [stem(path.name)] for path in slides}
    for path, parts in series.items():
        folder, own = stem(folder_name(path)) if alone[path.parent] else "", stem(path.name)
        choices[path] = list(filter(None, (own, folder) if len(parts) == 1 else (folder, shared_name(parts), own)))
    claims = Counter(name for names in choices.values() for name in {each.casefold() for each in names})
    return {
        path: next((name for name in names if claims[name.casefold()] == 1), names[0])
        for path, names in choices.items()
    }


def _holds_one_slide(folder: Path) -> bool:
    return len({_standing_for(path) for path in folder.glob("[!.]*") if _is_wanted(path, SLIDE_SUFFIXES)}) == 1


def _standing_for(path: Path) -> Path:
    return (series_of(path) or [path])[0]
