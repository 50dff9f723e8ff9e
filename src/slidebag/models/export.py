"""A self-contained model folder: model.json, and safetensors files that hold weights and nothing about any slide."""

from pathlib import Path
from typing import Any

from pydantic import ValidationError

from slidebag.errors import SlidebagError
from slidebag.files import check_format, load_about, load_arrays, read_json, save_arrays, write_json
from slidebag.plan.specs import Run
from slidebag.plan.tasks import ModelOrder

FORMAT = 1
INDEX = "model.json"


def parts(runs: list[Run]) -> list[tuple[str, Path]]:
    """The kind and store path of each file that these runs are assembled from. The order is part of the format."""
    found: list[tuple[str, Path]] = []
    for run in runs:
        selector, features = run.tuning and run.tuning.selector, run.features
        wanted = {"encoder": features.weights, "tuned": features.tuned, "gate": selector, "dictionary": run.dictionary}
        found += [(kind, spec.path) for kind, spec in (wanted | {"head": run}).items() if spec]
    return list(dict.fromkeys(found))


def export_model(order: ModelOrder, folder: Path) -> None:
    """Runs that diverged are left out. If all did, the folder says so, and fails only whoever loads it."""
    runs = [run for run in order.runs if not load_about(run.path)["diverged"]]
    names = []
    for number, (kind, source) in enumerate(parts(runs)):
        names.append(f"{number:02}-{kind}.safetensors")
        prefix = {"encoder": "", "dictionary": "entries"}.get(kind, "model.")
        arrays = {prefix + name: array for name, array in load_arrays(source, prefix).items()}
        about = load_about(source)
        kept = about if kind == "encoder" else {key: about[key] for key in about if key in ("width", "threshold")}
        save_arrays(folder / names[-1], arrays, kept)
    index: dict[str, Any] = {"format": FORMAT, "files": names, "diverged": len(order.runs) - len(runs)}
    write_json(folder / INDEX, index | {"model": order.model_copy(update={"runs": runs}).model_dump(mode="json")})


def read_model(folder: Path) -> tuple[ModelOrder, dict[Path, Path]]:
    """The model's description, and the file that stands in for each of its parts."""
    try:
        index = read_json(folder / INDEX)
        check_format(folder / INDEX, index["format"], FORMAT)
        order = ModelOrder(**index["model"])
        files = {
            path: folder / Path(name).name for (_, path), name in zip(parts(order.runs), index["files"], strict=True)
        }
    except (OSError, ValueError, KeyError, TypeError, ValidationError) as error:
        raise SlidebagError(
            f"{folder} is not a model: it has no readable {INDEX}. Give a folder such as results/models/<experiment>."
        ) from error
    if not order.runs:
        raise SlidebagError(f"{folder} holds no model, because every run diverged. Train with a lower learning rate.")
    if missing := [path for path in files.values() if not path.is_file()]:
        raise SlidebagError(f"{missing[0]} is missing. Copy the model's whole folder.")
    return order, files
