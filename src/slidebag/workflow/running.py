"""What a job runs in: its task, its plug-ins, its log, its receipt and its errors."""

import logging
import resource
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, get_type_hints

from slidebag.concurrency import Allocation
from slidebag.errors import exit_on_error, explain, is_explainable, raise_all
from slidebag.files import write_text
from slidebag.graph.outputs import OutputTask
from slidebag.plugins import blaming_plugins, in_use, use_plugins
from slidebag.store.locations import is_located, location
from slidebag.store.manifests import read_manifest
from slidebag.store.paths import BENCHMARKS, ERRORS, receipt_path
from slidebag.store.receipts import write_receipt
from slidebag.store.tasks import Task
from slidebag.store.versions import output_version
from slidebag.workflow.status import job_name, reporting


@dataclass(frozen=True)
class Order:
    """What Snakemake tells a rule's script."""

    step: str  # module:function
    task: dict[str, Any] | str  # or the key of its manifest
    inputs: list[str]
    output: str
    log: str
    threads: int
    gpu: bool
    memory_mb: int | None


def carry_out(order: Order) -> None:
    """The step gets its kind of `task`, and an `allocation` if it takes one. A receipt marks its success."""
    step, log = resolve_name(order.step), Path(order.log)
    with _logged(log), reporting(_job_of(log)), blaming_plugins():
        takes, given = get_type_hints(step), order.task
        task = takes["task"].model_validate(read_manifest(given) if isinstance(given, str) else given)
        if isinstance(task, OutputTask):
            receipt, version = receipt_path(task.STEP, task.name), output_version(str(given))
        else:
            receipt, version = Path(order.output), None
            _use_planned_plugins(task)
        step(task, *[Allocation(order.threads, order.gpu, order.memory_mb)] if "allocation" in takes else [])
        write_receipt(receipt, task.products(), map(Path, order.inputs), version)


def complain(log: Path, message: str) -> None:
    """For the workflow to print last."""
    write_text(_complaint(log), message)


def _complaint(log: Path) -> Path:
    return ERRORS / f"{_job_of(log)}.txt"


def _job_of(log: Path) -> str:
    return job_name(log.parent.name, log.stem)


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
    _complaint(path).unlink(missing_ok=True)
    log, started = logging.getLogger("slidebag"), time.monotonic()
    # On a full disk not even the log takes a message, so it goes to the terminal.
    with exit_on_error(), path.open("w", encoding="utf-8") as file, redirect_stderr(file):
        handler = logging.StreamHandler(file)
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        try:
            yield
            log.info("finished in %.2f s", seconds := time.monotonic() - started)
            _record_usage(BENCHMARKS / path.parent.name / f"{path.stem}.tsv", seconds)
        except Exception as error:
            if not is_explainable(error):
                log.exception("slidebag has a bug; please report it with this log")
                complain(path, f"A job failed through a fault in slidebag ({error!r}). Please report it with {path}.")
                raise
            print(explain(error), file=file, flush=True)
            complain(path, explain(error))
            raise SystemExit(1) from None
        finally:
            log.removeHandler(handler)


def _record_usage(path: Path, seconds: float) -> None:
    """Under Snakemake's names for them. Its own measurement would miss a warm worker."""
    used = resource.getrusage(resource.RUSAGE_SELF)
    values = seconds, used.ru_maxrss / 1024, used.ru_utime + used.ru_stime
    write_text(path, "s\tmax_rss\tcpu_time\n" + "\t".join(f"{value:.2f}" for value in values) + "\n")
