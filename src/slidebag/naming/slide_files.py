"""Which files are slides or features, what they are called, and which belong together."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from slidebag.naming import dicom

DICOM_SUFFIXES = (".dcm", ".dicom")
SLIDE_SUFFIXES = (
    ".ome.tiff", ".ome.tif", ".ome.btf", ".tiff", ".tif", ".btf", ".qptiff", ".svs", ".ndpi", ".mrxs", ".scn", ".bif",
    ".vms", ".vmu", ".svslide", ".czi", *DICOM_SUFFIXES,
)  # fmt: skip
FEATURE_SUFFIXES = (".h5", ".hdf5", ".pt", ".csv")
# DICOM files often have no extension, so a file is looked into unless it has one of these.
NOT_DICOM = (
    *(suffix for suffix in SLIDE_SUFFIXES + FEATURE_SUFFIXES if suffix not in DICOM_SUFFIXES),
    ".dat", ".png", ".jpg", ".jpeg", ".xml", ".json", ".geojson", ".txt",
)  # fmt: skip
CONVERTERS = {
    ".vsi": ("an Olympus", "OME-TIFF with bioformats2raw and then `raw2ometiff --rgb`, or with QuPath"),
    ".isyntax": ("a Philips iSyntax", "OME-TIFF with isyntax2raw and then `raw2ometiff --rgb`"),
    ".sdpc": ("a Sqray", "SVS with the scanner maker's converter, or read it with opensdpc and save a tiled TIFF"),
    ".kfb": ("a KFBIO", "SVS with the scanner maker's converter, or with kfb2svs"),
}


def stem(name: str) -> str:
    """A file's name without a known extension: the dots in `a.1` and in TCGA's names stay."""
    suffix = next((suffix for suffix in SLIDE_SUFFIXES + FEATURE_SUFFIXES if name.lower().endswith(suffix)), "")
    return name[: len(name) - len(suffix)]


def slide_parts(path: Path) -> list[Path]:
    """A MIRAX slide keeps its pixels in a folder beside the file. Any file of a DICOM series gives the same list."""
    if path.suffix.lower() == ".mrxs":
        return [path, *sorted(path.with_suffix("").glob("*.dat"))]
    return series_of(path) or [path]


def series_of(path: Path) -> list[Path]:
    """The DICOM series that this file is part of, if any. Its first file stands for it."""
    return dicom.series_files(path, NOT_DICOM)


def shared_name(series: list[Path]) -> str:
    """The whole words with which all these files' names start: `case7` for case7_level0.dcm and case7_label.dcm."""
    start = os.path.commonprefix([f"{stem(path.name)}_" for path in series])  # noqa: RUF071 (names, not paths)
    return re.sub(r"[-_ ]*[^-_ ]*$", "", start)


def folder_name(path: Path) -> str:
    return Path(os.path.abspath(path)).parent.name  # noqa: PTH100 (a link keeps its own name)


def converter_advice(path: Path) -> str | None:
    """What to do with a slide in a format that cannot be read."""
    if path.suffix.lower() not in CONVERTERS:
        return None
    kind, way = CONVERTERS[path.suffix.lower()]
    return f"{path} is {kind} slide, which slidebag cannot read. Convert it to {way}."


def files_under(folder: Path) -> Iterator[Path]:
    """In a fixed order, following links to folders, each only once."""
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders.sort()
        yield from (Path(parent, name) for name in sorted(names))


def files_by_stem(folder: Path, suffixes: tuple[str, ...]) -> dict[str, list[Path]]:
    """The files under a folder, by the names that a sheet may give them.

    A DICOM series counts once under the name of each of its files. Its folder's name, the start that its files' names
    share and its UID find it too, unless a file has that name.
    """
    files: dict[str, list[Path]] = defaultdict(list)
    aliases: dict[str, list[Path]] = defaultdict(list)

    def add(found: dict[str, list[Path]], names: set[str], path: Path) -> None:
        for name in {stem(unicodedata.normalize("NFC", name).strip()) for name in names} - {""}:
            found[name].append(path)

    for path in files_under(folder):
        series = series_of(path) if DICOM_SUFFIXES[0] in suffixes else []
        if not series and path.name.lower().endswith(suffixes):
            add(files, {path.name}, path)
        elif series and path == series[0] and (header := dicom.header(path)):
            add(files, {part.name for part in series}, path)
            add(aliases, {folder_name(path), shared_name(series), header.series}, path)
    return {**aliases, **files}


def is_feature_file(path: Path) -> bool:
    return path.name.lower().endswith(FEATURE_SUFFIXES)
