"""Camelyon16 and Camelyon17, from their public S3 bucket or from an existing copy."""

import csv
import re
from collections.abc import Iterable
from pathlib import Path
from xml.etree import ElementTree

from slidebag.datasets.catalogue import Catalogue, ListedSlide, files_by_name
from slidebag.datasets.transfer import Remote, download_all, get
from slidebag.errors import SlidebagError

BUCKET = "https://camelyon-dataset.s3.us-west-2.amazonaws.com"
LABEL_FILES = {"camelyon16": ("reference.csv",), "camelyon17": ("stages.csv", "stage_labels.csv")}
PARTLY_OUTLINED_TEST_SLIDE = "test_114"  # its outline would count real tumour tiles as normal
PATIENTS_PER_CENTER = 20


def camelyon(name: str, folder: Path, online: bool, mirror: str | None) -> Catalogue:
    remotes = _bucket_files(mirror or BUCKET, f"{name.upper()}/") if online else {}
    if labels := [remotes[file] for file in LABEL_FILES[name] if file in remotes]:
        download_all(labels[:1], folder, jobs=1, quiet=True)
    local = files_by_name(folder)
    path = next((local[file] for file in LABEL_FILES[name] if file in local), None)
    if not path:
        raise SlidebagError(
            f"{folder} has no {' or '.join(LABEL_FILES[name])}, which holds the labels. Add it, or pass --download."
        )
    rows = [
        [cell.strip() for cell in row] for row in csv.reader(path.read_text("utf-8-sig").splitlines()) if len(row) > 1
    ]
    entries = camelyon16_entries(rows, [*remotes, *local]) if name == "camelyon16" else camelyon17_entries(rows)
    return Catalogue(entries, remotes)


def camelyon16_entries(rows: list[list[str]], files: Iterable[str]) -> list[ListedSlide]:
    """From either form of reference.csv. That of 2016 has only the test slides; the others' names give their labels."""
    has_centers = bool(rows) and rows[0][-1].lower() == "center"
    known = {row[0].lower().removesuffix(".tif"): (row[1].lower(), row[-1] if has_centers else "") for row in rows}
    for file in files:
        if match := re.fullmatch(r"((normal|tumor)_\d{3})\.tif", file):
            known.setdefault(match[1], (match[2], ""))
    return [
        ListedSlide(
            f"{slide}.tif",
            label,
            patient=slide,
            center=center,
            split="test" if slide.startswith("test") else "train",
            annotation=f"{slide}.xml" if label == "tumor" and slide != PARTLY_OUTLINED_TEST_SLIDE else "",
        )
        for slide, (label, center) in sorted(known.items())
        if label in ("normal", "tumor")
    ]


def camelyon17_entries(rows: list[list[str]]) -> list[ListedSlide]:
    """The labelled slides: negative, itc, micro or macro. Rows of patients' stages are passed over."""
    entries = []
    for file, label, *center in rows:
        match = re.fullmatch(r"(patient_(\d{3}))_node_\d\.tif", file)
        if match and label in ("negative", "itc", "micro", "macro"):
            entries.append(
                ListedSlide(file, label, match[1], center[0] if center else str(int(match[2]) // PATIENTS_PER_CENTER))
            )
    return entries


def _bucket_files(bucket: str, prefix: str) -> dict[str, Remote]:
    """Sizes come from S3's paged listing and checksums from the data set's own file, since an ETag is not an MD5."""
    bucket = bucket.rstrip("/")
    lines = get(f"{bucket}/{prefix}checksums.md5").text.splitlines()
    checksums = {
        match[2]: match[1]
        for line in lines
        if (match := re.fullmatch(r"([0-9a-f]{32}) [ *](?:\./)?(.+)", line.strip()))
    }
    remotes, page = {}, {"list-type": "2", "prefix": prefix}
    while True:
        try:
            listed = ElementTree.fromstring(get(f"{bucket}/", **page).content)
        except ElementTree.ParseError as error:
            raise SlidebagError(f"{bucket} did not answer with an S3 listing. Check --mirror and any proxy.") from error
        for item in listed.iterfind("{*}Contents"):
            key = item.findtext("{*}Key", "").removeprefix(prefix)
            if re.fullmatch(r"((images|annotations|evaluation)/)?\w+\.(tif|xml|csv)", key):
                size = int(item.findtext("{*}Size", "0"))
                remotes[Path(key).name.lower()] = Remote(f"{bucket}/{prefix}{key}", Path(key), size, checksums.get(key))
        if not (token := listed.findtext("{*}NextContinuationToken")):
            return remotes
        page["continuation-token"] = token
