"""What a job asks the scheduler for, estimated from the size of its input."""

import shutil
from dataclasses import dataclass
from math import ceil

from slidebag.aggregators.base import AGGREGATORS
from slidebag.cohorts.cohort import Cohort
from slidebag.encoders.base import ENCODERS, Encoder
from slidebag.graph.outputs import FILES
from slidebag.store.specs import Run, Weights
from slidebag.store.tasks import FeatureTask, PredictTask, StainTask, Task, TrainTask

FILE_BYTES_PER_TILE = 80_000  # of a 40x slide, per 256 px tile at 0.5 µm/px; on the low side, to overestimate
FEATURE_BYTES = 4096
# Below these, jobs side by side on one core each beat one job on many.
SMALL_BAG_TILES, SMALL_SHARD_BYTES = 300, 8 << 20
ENCODING = ("encode", "corrupt")
TUNING = ("finetune", "train_tiles")
ON_PIXELS = (*TUNING, "learn_stain")


@dataclass(frozen=True)
class Load:
    """The size of a job's work."""

    slides: int  # for a named output, those scored by all its runs together
    small: bool = True  # whether the cohort's bags are
    file_bytes: int = 0
    tiles: int = 0
    runs: int = 0
    epochs: int = 0  # over all runs; or the steps of a stain normaliser
    top_k: int = 0  # the tiles of a slide that fine-tuning reads
    step_bytes: int = 0  # for one training step on the largest bag
    encoder_mb: int = 0


def load_of(cohort: Cohort, slides: int, runs: tuple[Run, ...] = (), weights: Weights | None = None) -> Load:
    tiling = cohort.config.tiles
    stride = tiling.mpp * (tiling.size - tiling.overlap)
    per_tile = FEATURE_BYTES / 4 if cohort.config.features else FILE_BYTES_PER_TILE * (stride / 128) ** 2
    per_step = max((AGGREGATORS[name].bytes_per_tile for name in {run.aggregator.name for run in runs}), default=0)
    tunings = [(run, tuning) for run in runs if (tuning := run.tuning or run.tile_tuning)]
    encoders = {each.name for each in (weights, *(run.features.weights for run, _ in tunings)) if each}
    per_slide = cohort.size / len(cohort.samples)
    return Load(
        slides=slides,
        small=per_slide / per_tile < SMALL_BAG_TILES,
        file_bytes=ceil(per_slide * slides),
        tiles=ceil(per_slide * slides / per_tile),
        runs=len(runs),
        epochs=sum(run.training.epochs for run in runs),
        top_k=max((tuning.top_k for _, tuning in tunings), default=0),
        step_bytes=ceil(cohort.largest / per_tile) * per_step,
        encoder_mb=max((ENCODERS.get(name, Encoder).memory_mb for name in encoders), default=0),
    )


def can_use_gpu(step: str, task: Task) -> bool:
    """int8 features are computed on the CPU."""
    if isinstance(task, FeatureTask):
        return step in ENCODING and task.features.precision != "int8"
    return isinstance(task, TrainTask | PredictTask | StainTask)


def threads(step: str, load: Load) -> int:
    if step in ENCODING:
        return 1 if load.file_bytes < SMALL_SHARD_BYTES else 8
    return 1 if load.small else {"tile": 4, "train": 4, "predict": 4, **dict.fromkeys(ON_PIXELS, 8)}.get(step, 1)


def memory_mb(step: str, load: Load) -> int:
    """Training holds its bags in up to half of this, and streams the rest."""
    bags = 2 * load.tiles * FEATURE_BYTES >> 20
    if step == "train":
        return 3000 + min(bags, 32_000) + (2 * load.step_bytes >> 20)
    if step == "learn_stain":
        return 8000
    if step in ("predict", *TUNING, *ENCODING):
        base = 5500 if load.top_k or not load.small else 2500
        return base + max(load.encoder_mb, 500) + (load.step_bytes >> 20) + load.top_k * 2
    if step == "weights":  # it holds them as read, as built and as written
        return 2500 + 3 * load.encoder_mb
    return 2000 + (load.slides // 500 if step in FILES else 0)


def minutes(step: str, load: Load, gpu: bool) -> int:
    """Generous, since a job that is cut short keeps its finished slides and runs, and is retried with more."""
    if step in FILES:
        return 15 + load.slides // 20_000
    encoded, pooled = (500, 200_000) if gpu else (15, 15_000)  # tiles per second
    selected = load.slides * min(load.top_k, load.tiles)
    seconds = {
        "tile": load.slides * 10,
        "import_features": load.tiles / 5000,
        **dict.fromkeys(ENCODING, load.tiles / encoded),
        "train": load.epochs * (load.tiles / pooled + load.slides * 0.03),
        **dict.fromkeys(TUNING, load.epochs * selected * 3 / encoded),
        "learn_stain": load.epochs * (0.5 if gpu else 20),
        "predict": load.runs * (load.tiles / pooled + selected / encoded),
    }.get(step, 600)
    return min(10 + ceil(seconds / 60), 48 * 60)


def gpu_driver_installed() -> bool:
    """Looks for the vendor's tool and never touches CUDA, which planning must not do."""
    return any(shutil.which(tool) for tool in ("nvidia-smi", "rocm-smi"))
