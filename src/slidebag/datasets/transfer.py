"""Downloading over HTTP: in parallel, resuming, retrying, and checking each file's MD5."""

import hashlib
import shutil
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import requests
from rich.console import Console
from rich.filesize import decimal
from rich.progress import DownloadColumn, Progress, TransferSpeedColumn
from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_exponential

from slidebag.errors import SlidebagError, raise_all
from slidebag.progress import failure

ATTEMPTS, TIMEOUT, PIECE = 6, 60, 1 << 16
FIRST_WAIT = 1.0  # seconds, doubling


@dataclass(frozen=True)
class Remote:
    url: str
    path: Path  # within the data set's folder
    size: int
    md5: str | None


class BadTransfer(Exception):
    """What came is not the file, or not all of it."""


def get(url: str, **parameters: Any) -> requests.Response:
    def request() -> requests.Response:
        response = requests.get(url, parameters, timeout=TIMEOUT)
        response.raise_for_status()
        return response

    try:
        return _retrying()(request)
    except requests.RequestException as error:
        raise SlidebagError(
            f"{url} did not answer: {_cause(error)}. Check the connection, and run this again."
        ) from error


def download_all(files: list[Remote], folder: Path, jobs: int, quiet: bool = False) -> None:
    """A file gets its name only once it is whole and checked, so those that have theirs are done."""
    pending = [file for file in files if _size(folder / file.path) != file.size]
    needed = sum(file.size - _size(_partial(folder / file.path)) for file in pending)
    free = shutil.disk_usage(folder).free
    if not quiet:
        print(f"{len(pending)} files to download, {decimal(max(needed, 0))}; {decimal(free)} is free.", flush=True)
    if needed > free:
        raise SlidebagError(
            f"{folder} has too little free space. Choose another --to, or take fewer slides with --limit."
        )
    columns = *Progress.get_default_columns(), DownloadColumn(), TransferSpeedColumn()
    stop = threading.Event()
    with Progress(*columns, console=Console(stderr=True), disable=quiet) as progress, ThreadPoolExecutor(jobs) as pool:
        bar = progress.add_task("Downloading", total=needed)

        def advance(count: int) -> None:
            if stop.is_set():
                raise InterruptedError
            progress.advance(bar, count)

        try:
            problems = list(pool.map(lambda file: _download(file, folder / file.path, advance), pending))
        finally:
            stop.set()  # after Ctrl-C, the downloads in flight end too
    raise_all(filter(None, problems))


def _download(file: Remote, target: Path, advance: Callable[[int], None]) -> str | None:
    """What went wrong, if anything. An attempt that made headway does not count against the file."""
    while True:
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            before = _size(_partial(target))
            return _retrying()(_attempt, file, target, advance)
        except (requests.RequestException, BadTransfer) as error:
            if _size(_partial(target)) <= before:
                return f"{target} could not be downloaded: {_cause(error)}. Run this again; finished files are kept."
        except Exception as error:
            return failure(target, error)


def _attempt(file: Remote, target: Path, advance: Callable[[int], None]) -> None:
    partial = _partial(target)
    partial.touch()
    if (have := _size(partial)) < file.size:
        # A closed range, which is the only kind that the GDC's own client asks for.
        headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-{file.size - 1}"} if have else {})
        with requests.get(file.url, headers=headers, stream=True, timeout=TIMEOUT) as response:
            response.raise_for_status()
            resumed = response.status_code == 206
            advance(0 if resumed else -have)
            with partial.open("ab" if resumed else "wb") as output:
                for piece in response.iter_content(PIECE):
                    advance(output.write(piece))
        if resumed and have < _size(partial) < file.size:
            raise BadTransfer("the server sent only a part of it")
    with partial.open("rb") as written:
        md5 = hashlib.file_digest(written, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
    if _size(partial) != file.size or file.md5 not in (None, md5):
        advance(-_size(partial))
        partial.unlink()
        raise BadTransfer("its checksum is not the published one")
    partial.replace(target)


def _retrying() -> Retrying:
    def passing(error: BaseException) -> bool:
        if isinstance(error, requests.HTTPError) and error.response is not None:
            return error.response.status_code >= 500 or error.response.status_code in (408, 429)
        return isinstance(error, requests.RequestException | BadTransfer)

    wait = wait_exponential(multiplier=FIRST_WAIT)
    return Retrying(retry=retry_if_exception(passing), stop=stop_after_attempt(ATTEMPTS), wait=wait, reraise=True)


def _cause(error: Exception) -> str:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"the server replied {error.response.status_code} {error.response.reason}"
    return "the connection failed" if isinstance(error, requests.RequestException) else str(error)


def _partial(path: Path) -> Path:
    return path.with_name(f"{path.name}.part")


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
