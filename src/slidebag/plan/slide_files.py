"""Which files are slides or features, what they are called, and which belong together."""

from pathlib import Path

SLIDE_SUFFIXES = (
    ".ome.tiff", ".ome.tif", ".tiff", ".tif", ".svs", ".ndpi", ".mrxs", ".scn", ".bif", ".vms", ".vmu", ".svslide",
    ".czi", ".dcm", ".dicom",
)  # fmt: skip
FEATURE_SUFFIXES = (".h5", ".hdf5", ".pt", ".csv")


def stem(name: str) -> str:
    """A file's name without a known extension: the dots in `a.1` and in TCGA's names stay."""
    suffix = next((suffix for suffix in SLIDE_SUFFIXES + FEATURE_SUFFIXES if name.lower().endswith(suffix)), "")
    return name[: len(name) - len(suffix)]


def slide_parts(path: Path) -> list[Path]:
    """A MIRAX slide keeps its pixels in a folder beside the file."""
    return [path, *sorted(path.with_suffix("").glob("*.dat"))] if path.suffix.lower() == ".mrxs" else [path]
