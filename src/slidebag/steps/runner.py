"""Running one job: its log, its share of the machine, its receipt, and its errors."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, get_type_hints

from slidebag.errors import exit_on_error, explain, is_explainable
from slidebag.files import write_text
from slidebag.plan.outputs import output_files, receipt_path, written_files
from slidebag.plan.paths import ERRORS
from slidebag.plan.receipts import write_receipt
from slidebag.plan.staleness import order_version
from slidebag.plan.tasks import read_manifest
from slidebag.startup import collect_garbage_rarely


@dataclass(frozen=True)
class Allocation:
    threads: int
    gpu: bool
    memory_mb: int | None


def step_of(name: str) -> Callable[..., None]:
    """`run` in the module of that name, imported only now, since most of them import torch."""
    return import_module(f"slidebag.steps.{name}").run


def run_task(
    step: str, task: dict[str, Any], inputs: list[str], receipt: str, log: str, allocation: Allocation
) -> None:
    with _logged(Path(log)):
        run = step_of(step)
        parsed = get_type_hints(run)["task"].model_validate(task)
        run(parsed, allocation)
        write_receipt(Path(receipt), parsed.products(), map(Path, inputs))


def run_order(kind: str, name: str, order: str, inputs: list[str], log: str) -> None:
    """The same for a named output, whose files Snakemake knows."""
    with _logged(Path(log)):
        run, version = step_of(kind), order_version(order)
        run(get_type_hints(run)["order"].model_validate(read_manifest(order)), output_files(kind, name))
        write_receipt(receipt_path(kind, name), written_files(kind, name), map(Path, inputs), version)


@contextmanager
def _logged(log: Path) -> Iterator[None]:
    """A user's fault is left for the workflow to print last. Anything else is a bug, and keeps its traceback."""
    collect_garbage_rarely()
    complaint = ERRORS / f"{log.parent.name}-{log.stem}.txt"
    complaint.unlink(missing_ok=True)
    # On a full disk not even the log takes a message, so it goes to the terminal.
    with exit_on_error(), log.open("w", encoding="utf-8") as file, redirect_stderr(file):
        logging.basicConfig(stream=file, format="%(asctime)s %(message)s")
        logging.getLogger("slidebag").setLevel(logging.INFO)
        try:
            yield
        except Exception as error:
            if not is_explainable(error):
                logging.exception("slidebag has a bug; please report it with this log")
                raise
            print(explain(error), file=file, flush=True)
            write_text(complaint, explain(error))
            raise SystemExit(1) from None
