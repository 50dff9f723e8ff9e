"""A DICOM slide is a series: the files of one folder that share a series UID, as OpenSlide finds them."""

import warnings
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import NamedTuple

WHOLE_SLIDE_CLASS = "1.2.840.10008.5.1.4.1.1.77.1.6"
SERIES_TAG = 0x0020_000E


class Header(NamedTuple):
    series: str
    instance: str
    size: int
    is_slide: bool  # and not a report, a segmentation or an index


def header(path: Path) -> Header | None:
    """None unless the file starts as DICOM does. Its name does not matter."""
    try:
        status = path.stat()
        return _header(path.absolute(), status.st_size, status.st_ctime_ns) if path.is_file() else None
    except OSError:
        return None


def series_files(path: Path, ignored: tuple[str, ...]) -> list[Path]:
    """The files of this one's series, largest first, in an order that survives renaming. Empty if it is in none.

    Files that end in one of the `ignored` suffixes are not looked into.
    """
    own = None if path.name.lower().endswith(ignored) else header(path)
    if not (own and own.is_slide):
        return []
    folder = path.parent

    def listed() -> list[Path]:
        known = _series_in(folder.absolute(), ignored, folder.stat().st_ctime_ns)
        return [folder / name for name in known.get(own.series, [])]

    files = listed()
    # A folder's date misses a file that was rewritten in place.
    if path not in files or any(not (found := header(each)) or found.series != own.series for each in files):
        _series_in.cache_clear()
        files = listed()
    return files


@cache
def _series_in(folder: Path, ignored: tuple[str, ...], _changed: int) -> dict[str, list[str]]:
    members = defaultdict(list)
    for path in folder.iterdir():
        if not path.name.lower().endswith(ignored) and (found := header(path)) and found.is_slide:
            members[found.series].append((-found.size, found.instance, path.name))
    return {series: [name for *_, name in sorted(files)] for series, files in members.items()}


@cache
def _header(path: Path, size: int, _changed: int) -> Header | None:
    with path.open("rb") as file:
        if file.read(132)[128:] != b"DICM":
            return None
        from pydicom.filereader import read_partial

        file.seek(0)
        try:
            with warnings.catch_warnings(action="ignore"):  # scanners break the rules for UIDs
                data = read_partial(file, stop_when=lambda tag, *_: tag > SERIES_TAG)
                is_slide = data.file_meta.MediaStorageSOPClassUID == WHOLE_SLIDE_CLASS
                series = str(data.SeriesInstanceUID) if is_slide else ""
                return Header(series, str(data.get("SOPInstanceUID")), size, is_slide)
        except Exception:  # a damaged file stands alone, and fails by name when it is opened
            return None
