"""Finding the results that no config reaches."""

import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from slidebag.config.schema import load_config
from slidebag.config.yaml_files import read_yaml
from slidebag.errors import SlidebagError
from slidebag.features.hdf5 import read_about
from slidebag.graph.outputs import stamp_path, written_files
from slidebag.graph.plan import Plan
from slidebag.store import paths
from slidebag.store.paths import receipt_path
from slidebag.store.receipts import lock_results
from slidebag.store.tasks import StainTask, TileTask, TrainTask

# Splits, logs and whatever users put under results/ themselves are never touched.
STORES = "synthetic tiles weights stains features runs dictionaries predictions profiles receipts manifests"
OURS = re.compile(r".*\b[0-9a-f]{16}(-[0-9a-f]{8})?\.(h5|safetensors|json)|synthetic_\w+\.(tif|geojson)|\.partial-.*")


def prune_results(configs: list[Path], delete: bool, skip_missing: bool) -> None:
    if not paths.STORE.is_dir():
        raise SlidebagError(f"There is no {paths.STORE} here. Run this in the folder where you run the workflow.")
    with lock_results():
        keep = {path for config in configs for path in _reached(config, skip_missing)}
        groups = defaultdict(list)
        for path in _candidates():
            if path not in keep and path.parent not in keep:
                grouped = {paths.STORE, paths.MASKS, paths.MODELS}.intersection(path.parents)
                groups[path.parent if grouped else path].append(path)
        sizes = {group: sum(path.stat().st_size for path in files) for group, files in groups.items()}
        for group in sorted(groups):
            count = f"  ({len(groups[group])} of its files)" if groups[group] != [group] else ""
            print(f"{sizes[group] / 1e6:10,.1f} MB  {group}{count}")
        for path in [path for files in groups.values() for path in files] if delete else []:
            path.unlink()
            if path.parent.parent == paths.MODELS and not any(path.parent.iterdir()):
                path.parent.rmdir()
    total = f"{sum(sizes.values()) / 1e6:,.1f} MB"
    outcome = f"Deleted {total}." if delete else f"{total} in all. Add --delete to delete it."
    print(outcome if groups else "Nothing to prune.")


def _reached(config: Path, skip_missing: bool) -> set[Path]:
    plan = Plan(load_config(read_yaml(config), str(config)))
    if (problems := plan.complete()) and not skip_missing:
        raise SlidebagError(
            f"{config} cannot be planned in full, so it is not known what it needs: {problems[0]} "
            "Fix that, or pass --skip-missing to give up the results of those outputs."
        )
    plan.write_manifests()
    keep = {paths.manifest_path(key) for key in plan.graph.manifests}
    for job in plan.graph.jobs.values():
        products = job.task.products()
        keep |= {job.receipt, *products}
        if isinstance(job.task, TrainTask | StainTask):  # its scratch folder, while it is unfinished
            keep |= {path.with_suffix(".partial") for path in products if not path.exists()}
        if isinstance(job.task, TileTask):
            keys = plan.graph.manifests[job.task.slides]
            keep |= {job.task.tiling.mask_path(key, plan.graph.locations[key]["id"]) for key in keys}
    for step, name in plan.outputs:
        keep |= set(_files_of(step, name))
    return keep


def _files_of(step: str, name: str) -> list[Path]:
    return [*written_files(step, name), receipt_path(step, name), stamp_path(step, name)]


def _candidates() -> list[Path]:
    """A named output is known by its stamp, and a mask picture by the file of tiles that it shows."""
    stored = [
        path
        for name in STORES.split()
        for path in (paths.STORE / name).rglob("*")
        if OURS.fullmatch(path.name) or path.parent.suffix == ".partial"
    ]
    masks = []
    for path in (paths.STORE / "tiles").glob("*/[!.]*.h5"):
        with suppress(SlidebagError):
            masks.append(Path(read_about(path)["mask"]))
    outputs = [
        path for stamp in sorted(paths.STAMPS.glob("*/*.txt")) for path in _files_of(stamp.parent.name, stamp.stem)
    ]
    found = [*stored, *(mask for mask in masks if mask.parent.parent == paths.MASKS), *outputs]
    return [path for path in dict.fromkeys(found) if path.is_file()]
