"""What a rule's script runs in: its task, its plug-ins, its log, its receipt and its errors."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from pathlib import Path
from typing import Any, TypeVar

from slidebag.concurrency import Allocation
from slidebag.errors import exit_on_error, explain, is_explainable, raise_all
from slidebag.files import write_text
from slidebag.graph.outputs import OutputTask
from slidebag.plugins import blaming_plugins, in_use, use_plugins
from slidebag.store.locations import is_located, location
from slidebag.store.manifests import read_manifest
from slidebag.store.paths import ERRORS, receipt_path
from slidebag.store.receipts import write_receipt
from slidebag.store.tasks import Task
from slidebag.store.versions import output_version

AnyTask = TypeVar("AnyTask", bound=Task)


@contextmanager
def running(snakemake: Any, kind: type[AnyTask]) -> Iterator[AnyTask]:
    """The job's task. Its receipt is written once the block has succeeded."""
    with _logged(Path(snakemake.log[0])), blaming_plugins():
        given, inputs = snakemake.params.task, [Path(each) for each in snakemake.input]
        task = kind.model_validate(read_manifest(given) if isinstance(given, str) else given)
        if isinstance(task, OutputTask):
            receipt, version = receipt_path(task.STEP, task.name), output_version(given)
        else:
            receipt, version = Path(snakemake.output[0]), None
            _use_planned_plugins(task)
        yield task
        write_receipt(receipt, task.products(), inputs, version)


def allocation(snakemake: Any) -> Allocation:
    return Allocation(snakemake.threads, bool(snakemake.resources.get("gpu")), snakemake.resources.get("mem_mb"))


def _use_planned_plugins(task: Task) -> None:
    """Installed ones have no location, and are found by name."""
    files = {key: location(key).path for key in task.plugins() if is_located(key)}
    use_plugins(files.values())
    raise_all(
        f"{path}, or a module that it imports, has changed since this run was planned. Run the same command again."
        for key, path in files.items()
        if key not in in_use
    )


@contextmanager
def _logged(path: Path) -> Iterator[None]:
    """A user's fault is left for the workflow to print last. Anything else is a bug, and keeps its traceback."""
    complaint = ERRORS / f"{path.parent.name}-{path.stem}.txt"
    complaint.unlink(missing_ok=True)
    log, started = logging.getLogger("slidebag"), time.monotonic()
    # On a full disk not even the log takes a message, so it goes to the terminal.
    with exit_on_error(), path.open("w", encoding="utf-8") as file, redirect_stderr(file):
        handler = logging.StreamHandler(file)
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        try:
            yield
            log.info("finished in %.2f s", time.monotonic() - started)
        except Exception as error:
            if not is_explainable(error):
                log.exception("slidebag has a bug; please report it with this log")
                raise
            print(explain(error), file=file, flush=True)
            write_text(complaint, explain(error))
            raise SystemExit(1) from None
        finally:
            log.removeHandler(handler)
