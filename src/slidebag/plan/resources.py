"""What a job asks the scheduler for, estimated from the size of its input."""

import shutil
from dataclasses import dataclass
from math import ceil

from slidebag.plan.cohort import Cohort
from slidebag.plan.samples import Sample
from slidebag.plan.specs import Run

FILE_BYTES_PER_TILE = 80_000  # of a 40x slide, per 256 px tile at 0.5 µm/px; on the low side, to overestimate
FEATURE_BYTES = 4096
STEP_BYTES_PER_TILE = {"transmil": 65_000}  # measured with 1,024 features: benchmarks/scale.py
USUAL_STEP_BYTES_PER_TILE = 25_000
# Below these, jobs side by side on one core each beat one job on many.
SMALL_BAG_TILES, SMALL_SHARD_BYTES = 300, 8 << 20
ENCODING = ("encode", "corrupt")


@dataclass(frozen=True)
class Load:
    small: bool  # whether the cohort's bags are
    slides: int
    file_bytes: int
    tiles: int
    runs: int
    epochs: int  # over all runs
    top_k: int  # of stage 2, else 0
    step_bytes: int  # for one training step on the largest bag


def load_of(cohort: Cohort, samples: list[Sample], runs: tuple[Run, ...] = ()) -> Load:
    tiling = cohort.config.tiles
    stride = tiling.mpp * (tiling.size - tiling.overlap)
    per_tile = FEATURE_BYTES / 4 if cohort.config.features else FILE_BYTES_PER_TILE * (stride / 128) ** 2
    per_step = max((STEP_BYTES_PER_TILE.get(run.head.aggregator, USUAL_STEP_BYTES_PER_TILE) for run in runs), default=0)
    per_slide = cohort.size / len(cohort.samples)
    return Load(
        small=per_slide / per_tile < SMALL_BAG_TILES,
        slides=len(samples),
        file_bytes=ceil(per_slide * len(samples)),
        tiles=ceil(per_slide * len(samples) / per_tile),
        runs=len(runs),
        epochs=sum(run.training.epochs for run in runs),
        top_k=max((run.tuning.top_k for run in runs if run.tuning), default=0),
        step_bytes=ceil(cohort.largest / per_tile) * per_step,
    )


def threads(step: str, load: Load) -> int:
    if step in ENCODING:
        return 1 if load.file_bytes < SMALL_SHARD_BYTES else 8
    return 1 if load.small else {"tile": 4, "train": 4, "finetune": 8, "predict": 4}.get(step, 1)


def memory_mb(step: str, load: Load) -> int:
    """Training holds its bags in up to half of this, and streams the rest."""
    bags = 2 * load.tiles * FEATURE_BYTES >> 20
    if step == "train":
        return 3000 + min(bags, 32_000) + (2 * load.step_bytes >> 20)
    if step in ("finetune", "predict", *ENCODING):
        return (6000 if load.top_k or not load.small else 3000) + (load.step_bytes >> 20) + load.top_k * 2
    return 4000 if step == "weights" else 2000


def minutes(step: str, load: Load, gpu: bool) -> int:
    """Generous, since a job that is cut short keeps its finished slides and runs, and is retried with more."""
    encoded, pooled = (500, 200_000) if gpu else (15, 15_000)  # tiles per second
    selected = load.slides * min(load.top_k, load.tiles)
    seconds = {
        "tile": load.slides * 10,
        "import_features": load.tiles / 5000,
        **dict.fromkeys(ENCODING, load.tiles / encoded),
        "train": load.epochs * (load.tiles / pooled + load.slides * 0.03),
        "finetune": load.epochs * selected * 2 / encoded,
        "predict": load.runs * (load.tiles / pooled + selected / encoded),
    }.get(step, 600)
    return min(10 + ceil(seconds / 60), 48 * 60)


def gpu_driver_installed() -> bool:
    """Looks for the vendor's tool and never touches CUDA, which planning must not do."""
    return any(shutil.which(tool) for tool in ("nvidia-smi", "rocm-smi"))
