"""What a public data set consists of, whether it lies on a server or in a folder."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from slidebag.datasets.transfer import Remote


@dataclass(frozen=True)
class ListedSlide:
    """A labelled slide. Files are known by name alone, so any folder layout will do."""

    file: str
    label: str
    patient: str
    center: str = ""
    split: str = ""
    annotation: str = ""


@dataclass
class Catalogue:
    entries: list[ListedSlide]
    remotes: dict[str, Remote] = field(default_factory=dict)  # by file name; empty for an existing copy
    remarks: list[str] = field(default_factory=list)


def files_by_name(folder: Path) -> dict[str, Path]:
    """Without regard to case: the first Camelyon16 release has `Tumor_001.tif`."""
    walk = sorted(os.walk(folder, followlinks=True), reverse=True)
    return {name.lower(): Path(parent, name) for parent, _, names in walk for name in names}
