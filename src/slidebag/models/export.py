"""A self-contained model folder: model.json, and safetensors files that hold its weights. It names no slide."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from slidebag.errors import SlidebagError
from slidebag.evaluation.familiarity import Familiar
from slidebag.evaluation.rules import fitted_rule
from slidebag.files import check_format, load_about, load_arrays, read_json, save_arrays, verify_arrays, write_json
from slidebag.graph.outputs import ModelDescription, ModelTask
from slidebag.models.recognition import training_marks
from slidebag.models.upgrade import earlier_rules, upgraded
from slidebag.records import digest
from slidebag.store.fingerprints import fingerprint
from slidebag.store.specs import Run
from slidebag.targets.base import TARGETS
from slidebag.targets.rules import Policy, Rule

FORMAT = 4
INDEX = "model.json"
FAMILIAR = "familiar.safetensors"
REMEDY = "Copy the model's folder again, or delete it and let the workflow export it anew."


@dataclass(frozen=True)
class ModelFolder:
    about: ModelDescription
    files: dict[Path, Path]  # the file that stands in for each of its parts
    trained_on: frozenset[str] | None  # format 1 does not say
    rule: Rule  # for the mean of its runs' predictions
    rules: list[Rule]  # for each run's own
    familiar: list[Familiar]  # to each run; none before format 4, or with too few validation slides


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
    finished = [number for number, run in enumerate(task.model.runs) if not load_about(run.path)["diverged"]]
    runs, fittings = [task.model.runs[n] for n in finished], [task.fittings[n] for n in finished]
    target, names = TARGETS.chosen(task.model.target), []
    rules = [
        fitted_rule(target, task.policy, members) for members in [fittings, *([each] for each in fittings)] if runs
    ]
    for number, (kind, source) in enumerate(parts(runs)):
        verify_arrays(source)
        names.append(f"{number:02}-{kind}.safetensors")
        prefix = {"encoder": "", "dictionary": "entries"}.get(kind, "model.")
        arrays = {prefix + name: array for name, array in load_arrays(source, prefix).items()}
        about = load_about(source)
        save_arrays(folder / names[-1], arrays, about if kind == "encoder" else {"width": about.get("width")})
    familiar = list(filter(None, map(cache(Familiar.to_run), fittings)))
    if runs and len(familiar) == len(runs):
        names.append(f"{len(names):02}-{FAMILIAR}")
        arrays = {name: np.stack([getattr(each, name) for each in familiar]) for name in vars(familiar[0])}
        save_arrays(folder / names[-1], arrays, {})
    index: dict[str, Any] = {
        "format": FORMAT,
        "files": names,
        "checksums": [fingerprint(folder / name, whole=True) for name in names],
        "diverged": len(task.model.runs) - len(runs),
        "model": task.model.model_copy(update={"runs": runs}).model_dump(mode="json"),
        "rules": [rule.model_dump(mode="json") for rule in rules],  # the ensemble's, then each run's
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
        target = TARGETS.chosen(about.target)
        if any(run.target.options["outputs"] != (len(set(target.classes)) or 1) for run in about.runs):
            raise ValueError("its classes are not its runs'")
        files = [folder / Path(name).name for name in index["files"]]
        statistics = [path for path in files if path.name.endswith(FAMILIAR)]
        standing_in = dict(
            zip((path for _, path in parts(about.runs)), files[: len(files) - len(statistics)], strict=True)
        )
        rules = [Rule(**each) for each in index.get("rules", [])]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise SlidebagError(f"{folder / INDEX} is damaged or has been edited. {REMEDY}") from error
    if not about.runs:
        raise SlidebagError(f"{folder} holds no model, because every run diverged. Train with a lower learning rate.")
    for path, expected in zip(files, index.get("checksums", [None] * len(files)), strict=True):
        _check_file(path, expected)
    rule, *rules = rules or earlier_rules([load_about(standing_in[run.path]) for run in about.runs])
    if rule.threshold is None and about.decision != Policy().decision and target.outputs == 2:
        raise SlidebagError(f"{folder / INDEX} asks for a threshold that the model does not hold. {REMEDY}")
    familiar = [
        Familiar(*each)
        for arrays in map(load_arrays, statistics)
        for each in zip(arrays["centre"], arrays["reach"], strict=True)
    ]
    trained_on = frozenset(index["trained_on"]) if "trained_on" in index else None
    return ModelFolder(about, standing_in, trained_on, rule, rules, familiar)


def _check_file(path: Path, checksum: str | None) -> None:
    if not path.is_file():
        raise SlidebagError(f"{path} is missing. Copy the model's whole folder.")
    if checksum and checksum != fingerprint(path, whole=True):
        raise SlidebagError(f"{path} is damaged: its checksum is not the one in {INDEX}. {REMEDY}")
    if not all(np.isfinite(array).all() for array in load_arrays(path).values()):
        raise SlidebagError(f"{path} is damaged: it holds NaN or infinite values. {REMEDY}")
