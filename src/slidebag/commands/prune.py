"""Finding the results that no config reaches."""

import shutil
from collections import defaultdict
from pathlib import Path

from slidebag.errors import SlidebagError
from slidebag.plan import paths
from slidebag.plan.config import load_config, read_yaml
from slidebag.plan.outputs import output_files, stamp_path
from slidebag.plan.plan import Plan
from slidebag.plan.receipts import lock_results
from slidebag.plan.tasks import TileTask

# Splits, logs and whatever users put under results/ themselves are never touched.
STORES = ("synthetic", "tiles", "weights", "features", "runs", "dictionaries", "predictions", "receipts", "manifests")


def prune_results(configs: list[Path], delete: bool, skip_missing: bool) -> None:
    if not paths.STORE.is_dir():
        raise SlidebagError(f"There is no {paths.STORE} here. Run this in the folder where you run the workflow.")
    with lock_results():
        keep = {path for config in configs for path in _reached(config, skip_missing)}
        groups = defaultdict(list)
        for path in _candidates():
            if path not in keep and not (path.suffix == ".sha256" or path.parent in keep):
                groups[path.parent if paths.STORE in path.parents or paths.MASKS in path.parents else path].append(path)
        sizes = {group: sum(map(_size, files)) for group, files in groups.items()}
        for group in sorted(groups):
            count = f"  ({len(groups[group])} of its files)" if groups[group] != [group] else ""
            print(f"{sizes[group] / 1e6:10,.1f} MB  {group}{count}")
        for path in [path for files in groups.values() for path in files] if delete else []:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    total = f"{sum(sizes.values()) / 1e6:,.1f} MB"
    outcome = f"Deleted {total}." if delete else f"{total} in all. Add --delete to delete it."
    print(outcome if groups else "Nothing to prune.")


def _reached(config: Path, skip_missing: bool) -> set[Path]:
    plan = Plan(load_config(read_yaml(config), str(config)))
    if (problems := plan.expand()) and not skip_missing:
        raise SlidebagError(
            f"{config} cannot be planned in full, so it is not known what it needs: {problems[0]} "
            "Fix that, or pass --skip-missing to give up the results of those outputs."
        )
    plan.write_manifests()
    keep = {paths.manifest_path(key) for key in plan.graph.manifests}
    for job in plan.graph.jobs.values():
        products = job.task.products()
        keep |= {job.receipt, *products}
        if job.step == "finetune":  # its scratch folder, while it is unfinished
            keep |= {path.with_suffix(".partial") for path in products if not path.exists()}
        if isinstance(job.task, TileTask):
            keys = plan.graph.manifests[job.task.slides]
            keep |= {job.task.tiling.mask_path(key, plan.graph.locations[key]["id"]) for key in keys}
    for kind, name in plan.outputs:
        keep |= {stamp_path(kind, name), *_files_of(kind, name)}
    return keep


def _files_of(kind: str, name: str) -> list[Path]:
    extras = [paths.sections_path(name), paths.predictions_path(name), paths.centers_path(name)]
    return output_files(kind, name) + extras * (kind == "table")


def _candidates() -> list[Path]:
    """A named output is known by its stamp."""
    folders = [paths.MASKS, *(paths.STORE / name for name in STORES)]
    stored = [path for folder in folders for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock"]
    stamps = sorted(paths.ORDERS.glob("*/*.txt"))
    return stored + [path for stamp in stamps for path in _files_of(stamp.parent.name, stamp.stem) if path.exists()]


def _size(path: Path) -> int:
    return sum(each.stat().st_size for each in (path.rglob("*") if path.is_dir() else [path]))
