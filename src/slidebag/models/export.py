"""A self-contained model folder: model.json, and safetensors files that hold its weights. It names no slide."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from slidebag.errors import SlidebagError
from slidebag.evaluation.thresholds import fitted_threshold
from slidebag.files import check_format, load_about, load_arrays, read_json, save_arrays, verify_arrays, write_json
from slidebag.graph.outputs import ModelDescription, ModelTask
from slidebag.models.recognition import training_marks
from slidebag.models.upgrade import upgraded
from slidebag.records import digest
from slidebag.store.fingerprints import fingerprint
from slidebag.store.specs import Run
from slidebag.targets.base import TARGETS

FORMAT = 3
INDEX = "model.json"
REMEDY = "Copy the model's folder again, or delete it and let the workflow export it anew."


@dataclass(frozen=True)
class ModelFolder:
    about: ModelDescription
    files: dict[Path, Path]  # the file that stands in for each of its parts
    trained_on: frozenset[str] | None  # format 1 does not say


def parts(runs: list[Run]) -> list[tuple[str, Path]]:
    """The kind and store path of each file that these runs are assembled from. The order is part of the format."""
    found: list[tuple[str, Path]] = []
    for run in runs:
        selector, features = run.tuning and run.tuning.selector, run.features
        wanted = {"encoder": features.weights, "tuned": features.tuned, "gate": selector, "dictionary": run.dictionary}
        if cascade := features.cascade:
            cheap = cascade.selector.features
            before = {"encoder": cheap.weights, "stain": cheap.normalizer, "gate": cascade.selector}
            found += [(kind, spec.path) for kind, spec in before.items() if spec]
        last = {"stain": features.normalizer, "aggregator": run}
        found += [(kind, spec.path) for kind, spec in (wanted | last).items() if spec]
    return list(dict.fromkeys(found))


def export_model(task: ModelTask, folder: Path) -> None:
    """Runs that diverged are left out. If all did, the folder says so, and fails only whoever loads it."""
    runs = [run for run in task.model.runs if not load_about(run.path)["diverged"]]
    validation = dict(zip((run.path for run in task.model.runs), task.validation, strict=False))
    target = TARGETS.chosen(task.model.target)
    thresholds = {run.path: fitted_threshold(target, validation[run.path], run.split) for run in runs if validation}
    names = []
    for number, (kind, source) in enumerate(parts(runs)):
        verify_arrays(source)
        names.append(f"{number:02}-{kind}.safetensors")
        prefix = {"encoder": "", "dictionary": "entries"}.get(kind, "model.")
        arrays = {prefix + name: array for name, array in load_arrays(source, prefix).items()}
        about = load_about(source)
        kept = about if kind == "encoder" else {"width": about.get("width"), "threshold": thresholds.get(source)}
        save_arrays(folder / names[-1], arrays, kept)
    index: dict[str, Any] = {
        "format": FORMAT,
        "files": names,
        "checksums": [fingerprint(folder / name, whole=True) for name in names],
        "diverged": len(task.model.runs) - len(runs),
        "model": task.model.model_copy(update={"runs": runs}).model_dump(mode="json"),
        "trained_on": training_marks(runs),
    }
    write_json(folder / INDEX, index | {"checksum": digest(index)})


def read_model(folder: Path) -> ModelFolder:
    if not (folder / INDEX).is_file():
        raise SlidebagError(
            f"{folder} is not a model: it has no {INDEX}. Give a folder such as results/models/<experiment>."
        )
    try:
        index = read_json(folder / INDEX)
        check_format(folder / INDEX, index["format"], FORMAT)
        checksum = index.pop("checksum", None)
        if (checksum or index["format"] != 1) and checksum != digest(index):
            raise ValueError("its checksum differs")
        about = ModelDescription(**upgraded(index["model"]))
        classes = TARGETS[about.target.name](**about.target.options).classes
        if any(run.target.options["outputs"] != len(set(classes)) for run in about.runs):
            raise ValueError("its classes are not its runs'")
        files = [folder / Path(name).name for name in index["files"]]
        standing_in = dict(zip((path for _, path in parts(about.runs)), files, strict=True))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise SlidebagError(f"{folder / INDEX} is damaged or has been edited. {REMEDY}") from error
    if not about.runs:
        raise SlidebagError(f"{folder} holds no model, because every run diverged. Train with a lower learning rate.")
    for path, expected in zip(files, index.get("checksums", [None] * len(files)), strict=True):
        _check_file(path, expected)
    return ModelFolder(about, standing_in, frozenset(index["trained_on"]) if "trained_on" in index else None)


def _check_file(path: Path, checksum: str | None) -> None:
    if not path.is_file():
        raise SlidebagError(f"{path} is missing. Copy the model's whole folder.")
    if checksum and checksum != fingerprint(path, whole=True):
        raise SlidebagError(f"{path} is damaged: its checksum is not the one in {INDEX}. {REMEDY}")
    if not all(np.isfinite(array).all() for array in load_arrays(path).values()):
        raise SlidebagError(f"{path} is damaged: it holds NaN or infinite values. {REMEDY}")
