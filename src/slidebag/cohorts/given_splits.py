"""Splits that the user brings: columns of the sample sheet, CLAM's split files, or a file for each part."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from slidebag.cohorts.samples import Sample, slide_id
from slidebag.cohorts.sheets import read_sheet
from slidebag.config.schema import CohortConfig
from slidebag.errors import SlidebagError, listing, raise_all
from slidebag.naming.slide_files import stem
from slidebag.naming.spelling import folded, id_key, is_placeholder, simplified, value_key

PARTS = ("train", "val", "test")
PART_NAMES = {"train": "train", "training": "train", "test": "test", "testing": "test"}
PART_NAMES |= {"val": "val", "valid": "val", "validation": "val"}
SHEET_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")


@dataclass(frozen=True)
class Fold:
    name: str
    train: list[Sample]
    val: list[Sample]
    test: list[Sample]
    salt: str | None = (
        None  # for a fold that is named after a file: what seeds the choice of its validation slides in place of that
    )


def from_columns(config: CohortConfig, samples: list[Sample], notes: list[str]) -> list[Fold]:
    """Empty if the sheet says nothing about a split."""
    sheet, headers = config.samples, list(samples[0].cells)
    numbered = [name for name in headers if re.fullmatch(r"(fold|split)\d+", simplified(name))]
    numbered.sort(key=lambda name: int(re.sub(r"\D", "", name)))
    if any(sample.split for sample in samples):
        if numbered and "split" not in config.columns:
            raise SlidebagError(
                f"{sheet} has a split column and also {listing(numbered)}. Remove those that you do not mean."
            )
        train, val, test = _by_part(config, samples, [sample.split for sample in samples], "split")
        return [Fold(str(sheet or "the synthetic split"), train, val, test, "samples.csv" if sheet else None)]
    if numbered:
        return [_from_fold_column(config, samples, name, notes) for name in numbered]
    for name in headers:
        values = {folded(sample.cells[name]) for sample in samples} - {""}
        if values and simplified(name) in ("fold", "kfold", "cvfold"):
            return _from_fold_numbers(config, samples, name)
        if {PART_NAMES.get(value) for value in values} in ({"train", "test"}, {"train", "val"}, set(PARTS)):
            raise SlidebagError(
                f"{sheet}: the column '{name}' looks like a split. Use it with `columns: {{split: {name}}}`, or draw "
                "new folds with `folds: 5`."
            )
    return []


def _by_part(config: CohortConfig, samples: list[Sample], cells: list[str], column: str) -> list[list[Sample]]:
    parts = [PART_NAMES.get(folded(cell)) for cell in cells]
    if wrong := [(sample, cell) for sample, cell, part in zip(samples, cells, parts, strict=True) if not part]:
        others = f", as do {len(wrong) - 1} more" if len(wrong) > 1 else ""
        raise SlidebagError(
            f"{config.samples}: slide '{wrong[0][0].id}' has the {column} '{wrong[0][1]}' and so no part{others}. "
            "Write train, val or test."
        )
    return [[sample for sample, own in zip(samples, parts, strict=True) if own == part] for part in PARTS]


def _from_fold_column(config: CohortConfig, samples: list[Sample], column: str, notes: list[str]) -> Fold:
    """Patho-Bench's `fold_0`, `fold_1` and so on, as also in results/splits/."""
    used = [sample for sample in samples if not is_placeholder(sample.cells[column])]
    if len(used) < len(samples):
        notes.append(f"The column {column} leaves {len(samples) - len(used)} of the cohort's slides unused.")
    train, val, test = _by_part(config, used, [sample.cells[column] for sample in used], column)
    return Fold(f"column {column}", train, val, test)


def _from_fold_numbers(config: CohortConfig, samples: list[Sample], column: str) -> list[Fold]:
    """A `fold` column gives the fold that tests each slide."""
    numbers = [value_key(sample.cells[column]) for sample in samples]
    if wrong := [sample for sample, number in zip(samples, numbers, strict=True) if not number.isdecimal()]:
        raise SlidebagError(
            f"{config.samples}: slide '{wrong[0].id}' has the {column} '{wrong[0].cells[column]}'. Give each slide the "
            f"number of the fold that tests it, name a column of train, val and test with `columns: {{split: ...}}`, "
            "or draw new folds with `folds: 5`."
        )
    return [
        Fold(
            f"{column} {held}",
            [sample for sample, number in zip(samples, numbers, strict=True) if number != held],
            [],
            [sample for sample, number in zip(samples, numbers, strict=True) if number == held],
        )
        for held in sorted(set(numbers), key=int)
    ]


def from_files(config: CohortConfig, samples: list[Sample], notes: list[str]) -> list[Fold]:
    """Files named after the parts make one fold with the others of their folder."""
    sources: dict[Path, list[Path]] = {}
    for path in config.splits:
        if path.is_dir():
            sources[path] = [each for each in sorted(path.iterdir()) if _part_of(each)]
        elif _part_of(path):
            sources.setdefault(path.parent, []).append(path)
        else:
            sources[path] = []
    folds = []
    for number, (path, files) in enumerate(sources.items()):
        listed = _file_for_each_part(config, path, files) if path.is_dir() else _column_for_each_part(path)
        train, val, test = _matched(path, listed, samples, notes)
        folds.append(Fold(str(path), train, val, test, salt=f"splits_{number}.csv"))
    return folds


def _part_of(path: Path) -> str | None:
    return PART_NAMES.get(path.stem.casefold()) if path.suffix.lower() in SHEET_SUFFIXES else None


def _file_for_each_part(config: CohortConfig, folder: Path, files: list[Path]) -> list[set[str]]:
    """PANTHER's train.csv, val.csv and test.csv."""
    parts = [_part_of(file) for file in files]
    if not {"train", "test"} <= set(parts) or len(set(parts)) < len(parts):
        raise SlidebagError(
            f"A split in {folder} takes one file each named train, test and, optionally, val, but has "
            f"{listing(file.name for file in files) or 'none'}. Correct the cohort's `splits`."
        )
    names = {str(column): name for column, name in config.columns.items() if column in ("slide_id", "path")}
    ids = {_part_of(file): set(map(slide_id, read_sheet(file, [("slide_id", "path")], names).rows)) for file in files}
    return [ids.get(part, set()) - {""} for part in PARTS]


def _column_for_each_part(path: Path) -> list[set[str]]:
    """CLAM's `splits_<k>.csv`."""
    rows = read_sheet(path, [("train",), ("test",)]).rows
    listed = [{stem(row.cells.get(part, "")) for row in rows} - {""} for part in PARTS]
    if {name.lower() for name in listed[0]} <= {"true", "false"}:
        raise SlidebagError(f"{path} lists no training slides. Give CLAM's splits_<k>.csv, not its `_bool` form.")
    return listed


def _matched(path: Path, listed: list[set[str]], samples: list[Sample], notes: list[str]) -> list[list[Sample]]:
    """A name is a slide's id as it stands or, failing that, as pandas would have written it."""
    known, similar = {sample.id for sample in samples}, defaultdict(list)
    for name in sorted(known):
        similar[id_key(name)].append(name)
    found = {name: [name] if name in known else similar.get(id_key(name), []) for names in listed for name in names}
    raise_all(
        f"{path}: '{name}' could be any of the slides {listing(ids)}. Write its id exactly."
        for name, ids in sorted(found.items())
        if len(ids) > 1
    )
    absent = {name for name, ids in found.items() if not ids and not is_placeholder(name)}
    parts = [{each for name in names for each in found[name]} for names in listed]
    raise_all(
        f"{path}: none of its {part} slides, such as '{min(names & absent)}', is in the cohort, whose ids are like "
        f"'{samples[0].id}'. Write them alike in both files."
        for part, names, ids in zip(PARTS, listed, parts, strict=True)
        if names & absent and not ids
    )
    if absent:
        tested = len(listed[2] & absent)
        notes.append(f"{path.name} lists {len(absent)} slides that the cohort lacks, {tested} of them test slides.")
    if unused := known - set.union(*parts):
        notes.append(f"{path.name} leaves {len(unused)} of the cohort's slides unused.")
    return [[sample for sample in samples if sample.id in ids] for ids in parts]
