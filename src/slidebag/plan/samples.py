"""A cohort's slides: from the rows of its sheet to files, labels and patients."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from slidebag.errors import SlidebagError, listing, raise_all, unknown
from slidebag.plan.config import CohortConfig
from slidebag.plan.fingerprints import Fingerprints, slide_fingerprint
from slidebag.plan.sheets import SheetRow, clean, folded, read_sheet
from slidebag.plan.slide_files import FEATURE_SUFFIXES, SLIDE_SUFFIXES, slide_parts, stem
from slidebag.plan.specs import digest

MOST_PROBLEMS = 50
TCGA_PATIENT = re.compile(r"TCGA-\w\w-\w{4}(?=-)")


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


def read_samples(config: CohortConfig, fingerprints: Fingerprints) -> tuple[list[Sample], dict[str, str], list[str]]:
    """The cohort's slides, the reason for each one that the config leaves out, and what is wrong with any row."""
    rows = _read_rows(config)
    excluded = _exclusions(config, rows)
    rows = [row for row in rows if row.cells["slide_id"] not in excluded]
    for column in ("label", "patient_id", "center"):
        _unify_spellings(rows, column)
    _files_under.cache_clear()
    samples, problems = [], []
    for row in rows:
        try:
            samples.append(_sample(row, config, fingerprints))
        except SlidebagError as error:
            problems.append(f"{row.where}: {error}")
    problems += _repeats(config, samples)
    problems[MOST_PROBLEMS:] = [f"... and {len(problems) - MOST_PROBLEMS} more."] * (len(problems) > MOST_PROBLEMS)
    if not samples:
        raise_all(problems or [f"{config.samples} lists no slides. Add a row for each."])
    return samples, excluded, problems


def _read_rows(config: CohortConfig) -> list[SheetRow]:
    assert config.samples
    names = {str(column): name for column, name in config.columns.items()}
    required: list[Collection[str]] = [("slide_id", "path") if config.features or config.slides else ("path",)]
    if config.clinical:
        rows = read_sheet(config.samples, [*required, ("patient_id",)], names)
        _join_patients(rows, read_sheet(config.clinical, [("patient_id",), ("label",)], names))
    else:
        rows = read_sheet(config.samples, [*required, ("label",)], names)
    if rows and (absent := [name for column, name in names.items() if all(column not in row.cells for row in rows)]):
        raise SlidebagError(f"{config.samples} has no column '{absent[0]}'. Correct the cohort's `columns`.")
    for row in rows:
        row.cells["slide_id"] = stem(row.cells.get("slide_id") or _as_path(row.cells.get("path", "")).name)
    return rows


def _join_patients(rows: list[SheetRow], clinical: list[SheetRow]) -> None:
    patients: dict[str, dict[str, str]] = {}
    for row in clinical:
        cells = {column: text for column, text in row.cells.items() if column in ("label", "center", "split")}
        if patients.setdefault(folded(row.cells["patient_id"]), cells) != cells:
            raise SlidebagError(f"{row.where}: patient '{row.cells['patient_id']}' has two different rows. Keep one.")
    for row in rows:
        row.cells.update(patients.get(folded(row.cells["patient_id"]), {"label": ""}))


def _exclusions(config: CohortConfig, rows: list[SheetRow]) -> dict[str, str]:
    """Apply `relabel`, and say why each slide that it or `exclude` removes is gone."""
    ids = {row.cells["slide_id"] for row in rows}
    excluded = {stem(clean(name)): "listed under `exclude`" for name in config.exclude}
    raise_all(f"exclude: {unknown('slide', name, ids)}" for name in excluded if name not in ids)
    relabel = {folded(old): new for old, new in config.relabel.items()}
    for row in rows:
        label = relabel.get(folded(row.cells["label"]), row.cells["label"])
        if label is None:
            excluded[row.cells["slide_id"]] = f"`relabel` leaves out the label '{row.cells['label']}'"
        else:
            row.cells["label"] = label
    return excluded


def _unify_spellings(rows: list[SheetRow], column: str) -> None:
    """Give `Tumor` and `tumor` the commoner of the two spellings."""
    counts = Counter(row.cells[column] for row in rows if column in row.cells)
    spelling = {folded(text): text for text in sorted(counts, key=lambda text: (counts[text], text))}
    for row in rows:
        if column in row.cells:
            row.cells[column] = spelling[folded(row.cells[column])]


def _sample(row: SheetRow, config: CohortConfig, fingerprints: Fingerprints) -> Sample:
    assert config.samples
    cells, name, folder = row.cells, row.cells["slide_id"], config.samples.parent
    if not name:
        raise SlidebagError("the row names no slide. Fill it in or delete it.")
    for column in ("label", "patient_id"):
        if cells.get(column) == "":
            raise SlidebagError(f"slide '{name}' has no {column}. Fill it in, or list the slide under `exclude`.")
    path = _locate(cells, config, folder)
    annotation, tissue = (
        _existing(folder / _as_path(cells[column])) if cells.get(column) else None
        for column in ("annotation", "tissue")
    )
    mpp = _mpp(cells["mpp"]) if cells.get("mpp") and not config.features else None
    barcode = TCGA_PATIENT.match(name)
    try:
        content, size = slide_fingerprint(path, fingerprints), sum(part.stat().st_size for part in slide_parts(path))
        key = (
            f"{content}-{digest([mpp, tissue and fingerprints(tissue, whole=True)])[:8]}" if mpp or tissue else content
        )
    except OSError as error:
        raise SlidebagError(f"{error.filename} cannot be read: {error.strerror}. Check its permissions.") from error
    patient = cells.get("patient_id") or (barcode[0] if barcode else name)
    center, split = cells.get("center", ""), cells.get("split", "")
    return Sample(name, key, path, size, cells["label"], patient, center, split, mpp, annotation, tissue)


def _locate(cells: dict[str, str], config: CohortConfig, sheet_folder: Path) -> Path:
    """The slide's file, or its feature file: at the sheet's path, or found by name in the cohort's folder."""
    folder = config.features or config.slides
    suffixes = FEATURE_SUFFIXES if config.features else SLIDE_SUFFIXES
    given = _as_path(cells.get("path", ""))
    if not folder:
        return _existing(sheet_folder / given)
    if given.name.lower().endswith(suffixes) and (folder / given).is_file():
        return folder / given
    files = _files_under(folder, suffixes)
    matches = files.get(cells["slide_id"]) or files.get(stem(given.name), [])
    if len(matches) > 1:
        raise SlidebagError(f"{listing(matches)} all match '{cells['slide_id']}'. Name a folder with only one of them.")
    if not matches:
        raise SlidebagError(
            f"{folder} has no file for '{cells['slide_id']}'. Add it, or list the slide under `exclude`."
        )
    return matches[0]


@cache
def _files_under(folder: Path, suffixes: tuple[str, ...]) -> dict[str, list[Path]]:
    files = defaultdict(list)
    for parent, _, names in os.walk(folder, followlinks=True):
        for name in names:
            if name.lower().endswith(suffixes):
                files[stem(clean(name))].append(Path(parent, name))
    return files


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
        by_content[sample.key.partition("-")[0]].append(sample.id)
    return [
        f"{config.samples}: the id '{name}' is used {len(paths)} times ({listing(paths)}). Give each slide its own."
        for name, paths in by_id.items()
        if len(paths) > 1
    ] + [
        f"{config.samples}: slides {listing(names)} have the same file content. Keep one of them."
        for names in by_content.values()
        if len(set(names)) > 1
    ]
