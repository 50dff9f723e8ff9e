"""Knowing a file by its content, so that moving it changes nothing and replacing it changes everything."""

import hashlib
from collections.abc import Callable
from pathlib import Path

from slidebag.files import read_json, write_json
from slidebag.naming.slide_files import FEATURE_SUFFIXES, slide_parts
from slidebag.records import digest
from slidebag.store.paths import FINGERPRINTS

BLOCKS, BLOCK = 16, 16_384
WHOLE_BELOW = 4 << 20


def fingerprint(path: Path, whole: bool = False) -> str:
    """A hash of the size and of blocks spread evenly from the first byte to the last, or of every byte."""
    size = path.stat().st_size
    with path.open("rb") as file:
        if whole or size < WHOLE_BELOW:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]
        hasher = hashlib.sha256(str(size).encode())
        for block in range(BLOCKS):
            file.seek(block * (size - BLOCK) // (BLOCKS - 1))
            hasher.update(file.read(BLOCK))
    return hasher.hexdigest()[:16]


def slide_fingerprint(path: Path, of_file: Callable[[Path, bool], str] = fingerprint) -> str:
    """Editing a compressed slide changes its size. Editing features does not, so every byte of those counts."""
    parts = [of_file(part, part.name.lower().endswith(FEATURE_SUFFIXES)) for part in slide_parts(path)]
    return parts[0] if len(parts) == 1 else digest(parts)


class Fingerprints:
    """Remembers fingerprints between plans. The change time, which no copy can preserve, exposes a replaced file."""

    def __init__(self) -> None:
        self._known = read_json(FINGERPRINTS) if FINGERPRINTS.exists() else {}

    def __call__(self, path: Path, whole: bool = False) -> str:
        status, name = path.stat(), str(path.absolute())
        stamp = [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino, whole]
        if self._known.get(name, [None])[0] != stamp:
            self._known[name] = [stamp, fingerprint(path, whole)]
        return self._known[name][1]

    def save(self) -> None:
        write_json(FINGERPRINTS, self._known)
