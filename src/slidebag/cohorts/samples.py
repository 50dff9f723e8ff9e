"""A cohort's slides: from the rows of its sheet to files, labels and patients."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from slidebag.cohorts.labels import gap_name, missing_labels_message, read_labels, relabel, unlabelled
from slidebag.cohorts.patients import JOINED, Identifier, assign_patients, identifiers, join_clinical
from slidebag.cohorts.sheets import Sheet, SheetRow, read_sheet
from slidebag.config.schema import CohortConfig
from slidebag.errors import SlidebagError, listing, raise_all, unknown
from slidebag.naming.slide_files import (
    CONVERTERS,
    FEATURE_SUFFIXES,
    SLIDE_SUFFIXES,
    converter_advice,
    files_by_stem,
    slide_parts,
    stem,
)
from slidebag.naming.spelling import clean, commonest_spellings, is_placeholder, simplified, value_key
from slidebag.records import digest
from slidebag.store.fingerprints import Fingerprints, slide_fingerprint

MOST_PROBLEMS = 50
Finder = Callable[[Path, tuple[str, ...]], dict[str, list[Path]]]  # a folder's files by name


@dataclass(frozen=True)
class Sample:
    """One slide. `key` stands for its content and for what the sheet says about how to tile it."""

    id: str
    key: str
    path: Path
    size: int
    label: str
    patient: str
    center: str = ""
    split: str = ""
    mpp: float | None = None
    annotation: Path | None = None
    tissue: Path | None = None
    aliases: tuple[str, ...] = ()  # all that its patient and case are called, in any column
    cells: dict[str, str] = field(default_factory=dict, compare=False)  # its row, by header
    slide: Path | None = None  # behind imported features, for pictures

    @property
    def content(self) -> str:
        return self.key.partition("-")[0]


@dataclass
class Listing:
    """What a cohort's sheets come to."""

    samples: list[Sample] = field(default_factory=list)
    excluded: dict[str, str] = field(default_factory=dict)  # the reason for each slide that the config leaves out
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def read_samples(config: CohortConfig, fingerprints: Fingerprints, has_kin: bool = False) -> Listing:
    """If it `has_kin`, its clinical sheet may be there for their sake alone."""
    found = Listing()
    sheet, columns = _read_sheets(config, has_kin)
    _leave_out(config, sheet.rows, found)
    kept = [number for number, row in enumerate(sheet.rows) if row.cells["slide_id"] not in found.excluded]
    rows = [sheet.rows[number] for number in kept]
    columns = [replace(column, cells=[column.cells[number] for number in kept]) for column in columns]
    assign_patients(replace(sheet, rows=rows), columns, config.columns.get("patient_id"), found.notes)
    _clear_unknown_centers(config, rows, found.notes)
    read_labels(config, rows)
    spelling = commonest_spellings((row.cells["center"] for row in rows), value_key)
    for row in rows:
        row.cells["center"] = spelling[row.cells["center"]]
    files = cache(files_by_stem)
    for number, row in enumerate(rows):
        try:
            aliases = tuple(filter(None, (column.cells[number] for column in columns)))
            found.samples.append(_sample(row, aliases, config, fingerprints, files))
        except SlidebagError as error:
            found.problems.append(f"{row.where}: {error}")
    found.problems += _repeats(config, found.samples)
    if len(found.problems) > MOST_PROBLEMS:
        found.problems[MOST_PROBLEMS:] = [f"... and {len(found.problems) - MOST_PROBLEMS} more."]
    if not found.samples:
        cause = "has no slide that the config keeps. Check the labels" if sheet.rows else "lists no slides. Add them"
        raise_all(found.problems or [f"{config.samples} {cause}."])
    return found


def slide_id(row: SheetRow) -> str:
    return stem(row.cells.get("slide_id") or _as_path(row.cells.get("path", "")).name)


def _read_sheets(config: CohortConfig, has_kin: bool) -> tuple[Sheet, list[Identifier]]:
    """The sample sheet with any clinical cells joined to it, and the columns of both that could name its patients."""
    assert config.samples
    names, of_target = config.headers, [(column,) for column in config.target.columns]
    required: list[Collection[str]] = [("slide_id", "path") if config.features or config.slides else ("path",)]
    sheets = [sheet := read_sheet(config.samples, required if config.clinical else [*required, *of_target], names)]
    if config.clinical:
        wanted: list[Collection[str]] = [group for group in of_target if group[0] not in sheet.headers]
        if not (wanted or has_kin):
            wanted = [(*config.target.columns, *JOINED)]
        sheets.append(read_sheet(config.clinical, [("patient_id",), *wanted], names))
    headers = {simplified(name) for each in sheets for found in each.headers.values() for name in found}
    if absent := [name for name in names.values() if simplified(name) not in headers]:
        places = " or ".join(str(each.path) for each in sheets)
        raise SlidebagError(f"There is no column '{absent[0]}' in {places}. Correct the cohort's `columns`.")
    for row in sheet.rows:
        row.cells["slide_id"] = slide_id(row)
    return sheet, identifiers(sheet) + (
        join_clinical(sheet, sheets[1], config.target.columns) if config.clinical else []
    )


def _leave_out(config: CohortConfig, rows: list[SheetRow], found: Listing) -> None:
    ids = [row.cells["slide_id"] for row in rows]
    found.excluded = {stem(clean(name)): "listed under `exclude`" for name in config.exclude}
    raise_all(f"exclude: {unknown('slide', name, ids)}" for name in sorted(found.excluded.keys() - set(ids)))
    found.excluded |= relabel(config, rows, found.notes)
    missing = unlabelled(config, [row for row in rows if row.cells["slide_id"] not in found.excluded])
    if missing and config.missing == "error":
        found.problems.append(missing_labels_message(config, missing))
    for row, column in missing:
        said = f" ('{text}')" if (text := row.cells[column]) else ""
        found.excluded[row.cells["slide_id"]] = f"no {gap_name(config, column)}{said}"
    # A slide is left out by its id, which must not take a second row with it.
    twice = [name for name, count in Counter(ids).items() if count > 1 and name in found.excluded]
    if twice := sorted(set(twice) - {stem(clean(name)) for name in config.exclude} - {""}):
        found.problems.append(f"{config.samples}: the ids {listing(twice)} are used twice. Give each slide its own.")


def _clear_unknown_centers(config: CohortConfig, rows: list[SheetRow], notes: list[str]) -> None:
    texts = {row.cells.setdefault("center", "") for row in rows}
    held_out = set(map(value_key, config.holdout_center))
    blanks = {text for text in texts if is_placeholder(text) and value_key(text) not in held_out}
    without = [row for row in rows if row.cells["center"] in blanks]
    if without and texts != {""}:
        spelt = listing(f"'{text}'" for text in sorted(blanks))
        notes.append(f"{len(without)} slides have no centre: their cell says {spelt}.")
    for row in without:
        row.cells["center"] = ""


def _sample(
    row: SheetRow, aliases: tuple[str, ...], config: CohortConfig, fingerprints: Fingerprints, files: Finder
) -> Sample:
    assert config.samples
    cells, name, folder = row.cells, row.cells["slide_id"], config.samples.parent
    if not name:
        raise SlidebagError("the row names no slide. Fill it in or delete it.")
    if not cells["patient_id"]:
        raise SlidebagError(
            f"slide '{name}' has no patient. Fill it in, list the slide under `exclude`, or name a complete "
            "column as `patient_id` under `columns`."
        )
    if config.features:
        path = _locate(cells, config.features, FEATURE_SUFFIXES, files)
    elif config.slides:
        path = _locate(cells, config.slides, SLIDE_SUFFIXES, files)
    else:
        path = _existing(folder / _as_path(cells.get("path", "")))
    slide = _locate(cells, config.slides, SLIDE_SUFFIXES, files) if config.features and config.slides else None
    annotation, tissue = (
        _existing(folder / _as_path(cells[column])) if not is_placeholder(cells.get(column, "")) else None
        for column in ("annotation", "tissue")
    )
    mpp = _mpp(cells["mpp"]) if (slide or not config.features) and not is_placeholder(cells.get("mpp", "")) else None
    try:
        content, size = slide_fingerprint(path, fingerprints), sum(part.stat().st_size for part in slide_parts(path))
        tiled_by = [None if slide else mpp, tissue and fingerprints(tissue, whole=True)]
        key = f"{content}-{digest(tiled_by)[:8]}" if any(tiled_by) else content
    except OSError as error:
        raise SlidebagError(f"{error.filename} cannot be read: {error.strerror}. Check its permissions.") from error
    told = cells["label"], cells["patient_id"], cells["center"], cells.get("split", "")
    return Sample(name, key, path, size, *told, mpp, annotation, tissue, aliases, row.by_header, slide)


def _locate(cells: dict[str, str], folder: Path, suffixes: tuple[str, ...], find: Finder) -> Path:
    """The slide's file, or its feature file, in one of the cohort's folders."""
    given = _as_path(cells.get("path", ""))
    if given.name.lower().endswith(suffixes) and (folder / given).is_file():
        return folder / given
    files = find(folder, suffixes)
    matches = files.get(cells["slide_id"]) or files.get(stem(given.name), [])
    if len(matches) > 1:
        raise SlidebagError(f"{listing(matches)} all match '{cells['slide_id']}'. Name a folder with only one of them.")
    if not matches:
        for path in (path for paths in find(folder, tuple(CONVERTERS)).values() for path in paths):
            if cells["slide_id"] in (path.stem, path.name):
                raise SlidebagError(str(converter_advice(path)))
        raise SlidebagError(
            f"{folder} has no file for '{cells['slide_id']}'. Add it, or list the slide under `exclude`."
        )
    return matches[0]


def _as_path(text: str) -> Path:
    return Path(os.path.expanduser(text.replace("\\", "/")))  # noqa: PTH111 (Path.expanduser raises on "~draft.svs")


def _existing(path: Path) -> Path:
    if not path.is_file():
        raise SlidebagError(
            f"the file {path} does not exist. Correct the path (it starts at the sheet's folder), "
            "or list the slide under `exclude`."
        )
    return path


def _mpp(text: str) -> float:
    if not re.fullmatch(r"\d*[.,]?\d+([eE][-+]?\d{1,2})?", text) or not (value := float(text.replace(",", "."))):
        raise SlidebagError(f"the mpp '{text}' is not a positive number. Give µm per pixel, such as 0.25.")
    return value


def _repeats(config: CohortConfig, samples: Iterable[Sample]) -> list[str]:
    by_id, by_content = defaultdict(list), defaultdict(list)
    for sample in samples:
        by_id[sample.id].append(sample.path)
        by_content[sample.content].append(sample.id)
    return [
        f"{config.samples}: the id '{name}' is used {len(paths)} times ({listing(paths)}). Give each slide its own."
        for name, paths in by_id.items()
        if len(paths) > 1
    ] + [
        f"{config.samples}: slides {listing(names)} have the same file content, or are one DICOM series. Keep one."
        for names in by_content.values()
        if len(set(names)) > 1
    ]
