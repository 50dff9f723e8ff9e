import time
from collections import Counter, defaultdict
from itertools import zip_longest
from pathlib import Path

from slidebag.datasets.camelyon import camelyon
from slidebag.datasets.catalogue import Entry, files_by_name
from slidebag.datasets.tcga import tcga
from slidebag.datasets.transfer import download_all
from slidebag.errors import SlidebagError, listing
from slidebag.files import csv_text, write_text
from slidebag.plan.slide_files import stem

MARKER = ".slidebag-download"  # tells an interrupted download of ours from somebody's existing copy


def fetch_dataset(name: str, folder: Path, limit: int | None, download: bool, jobs: int, mirror: str | None) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    local = files_by_name(folder)
    online = download or MARKER in local or not any(file.endswith((".tif", ".svs")) for file in local)
    catalogue = (camelyon if name.startswith("camelyon") else tcga)(name, folder, online, mirror)
    if online:
        (folder / MARKER).touch()
        names = [
            file.lower() for entry in _spread(catalogue.entries)[:limit] for file in (entry.file, entry.annotation)
        ]
        remotes = {file: catalogue.remotes[file] for file in names if file in catalogue.remotes}
        # A file that lies elsewhere, in another layout, is not fetched again.
        download_all(
            [each for file, each in remotes.items() if local.get(file, folder / each.path) == folder / each.path],
            folder,
            jobs,
        )
        local = files_by_name(folder)
    present = [entry for entry in catalogue.entries if entry.file.lower() in local]
    if not present:
        raise SlidebagError(f"{folder} holds none of {name}'s slides. Check --to, or pass --download.")
    sheet = _write_sheet(folder, present if online else _spread(present)[:limit], local)
    counts = Counter(f"{entry.split} {entry.label}".strip() for entry in present)
    kinds = listing(f"{count} {kind}" for kind, count in sorted(counts.items()))
    print(f"Wrote {sheet}. {len(present)} of {len(catalogue.entries)} slides are here: {kinds}.")
    for remark in catalogue.remarks:
        print(remark)
    if len(present) < len(catalogue.entries) and not limit:
        absent = listing((entry.file for entry in catalogue.entries if entry not in present), 5)
        print(f"Missing: {absent}." + " Pass --download to fetch them." * (not online))


def _spread(entries: list[Entry]) -> list[Entry]:
    """Splits and classes take turns, so that the first few slides make a usable cohort."""
    groups = defaultdict(list)
    for entry in entries:
        groups[entry.split, entry.label].append(entry)
    return [entry for turn in zip_longest(*groups.values()) for entry in turn if entry]


def _write_sheet(folder: Path, entries: list[Entry], local: dict[str, Path]) -> Path:
    """If the previous sheet had anything that this one lacks, such as somebody's edits, it is kept too."""

    def place(file: str) -> str:
        return local[file.lower()].relative_to(folder).as_posix() if file.lower() in local else ""

    rows = [["slide_id", "path", "label", "patient_id", "center", "split", "annotation"]] + [
        [stem(each.file), place(each.file), each.label, each.patient, each.center, each.split, place(each.annotation)]
        for each in sorted(entries, key=lambda entry: entry.file)
    ]
    sheet, text = folder / "samples.csv", csv_text(rows)
    if sheet.exists() and not set(sheet.read_bytes().splitlines()) <= set(text.encode().splitlines()):
        kept = sheet.rename(folder / f"samples-{time.time_ns()}.csv")
        print(f"The previous sheet is kept as {kept}.")
    write_text(sheet, text)
    return sheet
