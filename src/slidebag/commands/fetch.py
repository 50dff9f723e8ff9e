from collections import Counter, defaultdict
from itertools import zip_longest
from pathlib import Path

from slidebag.datasets.camelyon import camelyon
from slidebag.datasets.catalogue import Catalogue, ListedSlide, files_by_name
from slidebag.datasets.inspection import inspect
from slidebag.datasets.sheet import COLUMNS, Row, Sheet
from slidebag.datasets.tcga import tcga
from slidebag.datasets.transfer import download_all
from slidebag.errors import SlidebagError, listing
from slidebag.files import csv_text, write_text
from slidebag.naming.slide_files import stem

MARKER = ".slidebag-download"  # tells an interrupted download of ours from somebody's existing copy
LEFT_OUT = "left_out.txt"


def fetch_dataset(name: str, folder: Path, limit: int | None, download: bool, jobs: int, mirror: str | None) -> None:
    """A file that fails costs no other: the sheet lists those that came, and the error is raised after that."""
    folder.mkdir(parents=True, exist_ok=True)
    local = files_by_name(folder)
    online = download or MARKER in local or not any(file.endswith((".tif", ".svs")) for file in local)
    catalogue = (camelyon if name.startswith("camelyon") else tcga)(name, folder, online, mirror)
    sheet = Sheet(folder, _rows(folder, [entry for entry in catalogue.entries if entry.file.lower() in local], local))
    failure, wanted = None, set()
    if online:
        (folder / MARKER).touch()
        names = [
            file.lower() for entry in _spread(catalogue.entries)[:limit] for file in (entry.file, entry.annotation)
        ]
        remotes = {file: catalogue.remotes[file] for file in names if file in catalogue.remotes}
        # A file that lies elsewhere, in another layout, is not fetched again.
        due = [each for file, each in remotes.items() if local.get(file, folder / each.path) == folder / each.path]
        try:
            download_all(due, folder, jobs)
        except SlidebagError as error:
            failure = error
        local, wanted = files_by_name(folder), set(remotes)
    awaited = wanted - local.keys()  # a slide's row waits for its outline
    present = [
        entry for entry in catalogue.entries if entry.file.lower() in local and entry.annotation.lower() not in awaited
    ]
    if not present:
        raise failure or SlidebagError(f"{folder} holds none of {name}'s slides. Check --to, or pass --download.")
    _write_sheet(sheet, _rows(folder, present if online else _spread(present)[:limit], local))
    _summarize(catalogue, present, online, limit)
    if failure:
        raise failure


def _spread(entries: list[ListedSlide]) -> list[ListedSlide]:
    """Splits and classes take turns, so that the first few slides make a usable cohort."""
    groups = defaultdict(list)
    for entry in entries:
        groups[entry.split, entry.label].append(entry)
    return [entry for turn in zip_longest(*groups.values()) for entry in turn if entry]


def _rows(folder: Path, entries: list[ListedSlide], local: dict[str, Path]) -> list[Row]:
    def place(file: str) -> str:
        return local[file.lower()].relative_to(folder).as_posix() if file.lower() in local else ""

    cells = (
        [stem(each.file), place(each.file), each.label, each.patient, each.center, each.split, place(each.annotation)]
        for each in sorted(entries, key=lambda entry: entry.file)
    )
    return [dict(zip(COLUMNS, row, strict=True)) for row in cells]


def _write_sheet(sheet: Sheet, rows: list[Row]) -> None:
    """A resolution is never guessed, so a slide without one gets no row until the user gives it one with its `mpp`."""
    folder = sheet.path.parent
    findings = inspect([folder / row["path"] for row in rows])
    unscaled = [row for row in rows if folder / row["path"] in findings.without_resolution]
    print(sheet.update([row for row in rows if row not in unscaled], with_mpp=bool(unscaled)))
    given = sheet.given_mpp()
    if left_out := [row for row in unscaled if row["slide_id"] not in given]:
        remedy = f"To use one, copy its row to {sheet.path.name} and give its µm per pixel in the column `mpp`."
        table = csv_text([COLUMNS, *(row.values() for row in left_out)])
        write_text(folder / LEFT_OUT, f"These slides record no usable resolution. {remedy}\n\n{table}")
        print(f"Left out, since they record no usable resolution: {_ids(left_out)}. See {folder / LEFT_OUT}. {remedy}")
    else:
        (folder / LEFT_OUT).unlink(missing_ok=True)
    if blank := [row for row in unscaled if given.get(row["slide_id"]) == ""]:
        print(
            f"These record no usable resolution, and would stop a run: {_ids(blank)}. Give their µm per pixel in the "
            "sheet's column `mpp`, or delete their rows."
        )
    for message in findings.unreadable:
        print(f"{message} To go on without it, list it under the cohort's `exclude`.")


def _ids(rows: list[Row]) -> str:
    return ", ".join(row["slide_id"] for row in rows)


def _summarize(catalogue: Catalogue, present: list[ListedSlide], online: bool, limit: int | None) -> None:
    counts = Counter(f"{entry.split} {entry.label}".strip() for entry in present)
    kinds = listing(f"{count} {kind}" for kind, count in sorted(counts.items()))
    print(f"{len(present)} of {len(catalogue.entries)} slides are here: {kinds}.")
    for remark in catalogue.remarks:
        print(remark)
    if len(present) < len(catalogue.entries) and not limit:
        absent = listing((entry.file for entry in catalogue.entries if entry not in present), 5)
        print(f"Missing: {absent}." + ("" if online else " Pass --download to fetch them."))
