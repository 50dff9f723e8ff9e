"""Running one job: its log, its share of the machine, its receipt, and its errors."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, get_type_hints

from slidebag.errors import SlidebagError, exit_on_error, explain, is_explainable
from slidebag.files import load_about, write_text
from slidebag.plan.paths import ERRORS
from slidebag.plan.receipts import write_receipt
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


def run_task(step: str, task: dict[str, Any], receipt: str, log: str, allocation: Allocation) -> None:
    with _logged(Path(log)):
        run = step_of(step)
        parsed = get_type_hints(run)["task"].model_validate(task)
        run(parsed, allocation)
        write_receipt(Path(receipt), parsed.products())


def run_order(step: str, order: str, outputs: list[str], log: str) -> None:
    """The same for a named output, which Snakemake tracks by itself."""
    with _logged(Path(log)):
        run = step_of(step)
        run(get_type_hints(run)["order"].model_validate(read_manifest(order)), [Path(each) for each in outputs])


def intact(path: Path) -> bool:
    """Whether a file is in the store and whole. Both formats notice on opening that they have been cut short."""
    if not path.exists():
        return False
    try:
        if path.suffix == ".h5":
            from slidebag.features.store import read_about

            read_about(path)
        else:
            load_about(path)
    except SlidebagError:
        return False
    return True


def diverged(*paths: Path) -> bool:
    return any(load_about(path)["diverged"] for path in paths)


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
