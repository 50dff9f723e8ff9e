"""What a job asks the scheduler for, estimated from the size of its input."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from math import ceil
from pathlib import Path

from slidebag.aggregators.base import AGGREGATORS
from slidebag.cohorts.cohort import Cohort
from slidebag.encoders.base import ENCODERS, Encoder
from slidebag.graph.outputs import FILES
from slidebag.store.specs import Features, Run, Weights
from slidebag.store.tasks import FeatureTask, PredictTask, StainTask, Task, TrainTask

FILE_BYTES_PER_TILE = 80_000  # of a 40x slide, per 256 px tile at 0.5 µm/px; on the low side, to overestimate
FEATURE_BYTES = 4096
# Below these, jobs side by side on one core each beat one job on many.
SMALL_BAG_TILES, SMALL_SHARD_BYTES = 300, 8 << 20
LONGEST_MINUTES = 48 * 60  # what few queues refuse
USUAL_WEIGHTS_MB = 100  # of an encoder that runs at the rates in `minutes`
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
    encodings: tuple[Features, ...] = ()  # whose encoders it holds


def load_of(cohort: Cohort, slides: int, runs: tuple[Run, ...] = ()) -> Load:
    tiling = cohort.config.tiles
    stride = tiling.mpp * (tiling.size - tiling.overlap)
    per_tile = FEATURE_BYTES / 4 if cohort.config.features else FILE_BYTES_PER_TILE * (stride / 128) ** 2
    per_step = max((AGGREGATORS[name].bytes_per_tile for name in {run.aggregator.name for run in runs}), default=0)
    tunings = [(run, tuning) for run in runs if (tuning := run.tuning or run.tile_tuning)]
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
        encodings=tuple({run.features.encoder.key: run.features for run, _ in tunings}.values()),
    )


def wants_gpu(step: str, task: Task, load: Load) -> bool:
    """Small jobs gain nothing from one, and would keep others waiting. int8 features are computed on the CPU."""
    if isinstance(task, FeatureTask):
        is_small = load.file_bytes < SMALL_SHARD_BYTES and encoders_mb(load) <= Encoder.memory_mb
        return step in ENCODING and not is_small and any(spec.precision != "int8" for spec in task.specs)
    return isinstance(task, StainTask) or (
        isinstance(task, TrainTask | PredictTask) and (load.top_k > 0 or not load.small)
    )


def encoders_mb(load: Load) -> int:
    """Each encoder's weights twice: the copy is compiled, or an optimiser's state. A tuned one may share none."""
    held = {each.encoder.key: each.weights for each in load.encodings if each.weights}.values()
    declared = [ENCODERS.get(weights.name, Encoder).memory_mb for weights in held]
    return max([Encoder.memory_mb, *declared, 2 * sum(map(_weights_mb, held))])


def _weights_mb(weights: Weights) -> int:
    """Snakemake asks again when a job is due, by which time they are in the store."""
    if weights.path.exists():
        return weights.path.stat().st_size >> 20
    return 4 * ENCODERS.get(weights.name, Encoder).parameters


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
        return base + encoders_mb(load) + (load.step_bytes >> 20) + load.top_k * 2
    if step == "weights":  # it holds them as read and as written
        return 2500 + 2 * encoders_mb(load)
    return 2000 + (load.slides // 500 if step in FILES else 0)


def minutes(step: str, load: Load, gpu: bool, attempt: int = 1) -> int:
    """Generous, since a job that is cut short keeps its finished slides and runs, and is retried with more."""
    if step in FILES:
        return attempt * (15 + load.slides // 20_000)
    margin = 40 if step == "weights" else 10  # the largest encoders' 5 GB, on a slow line
    return min(attempt * (margin + ceil(seconds(step, load, gpu) / 60)), LONGEST_MINUTES)


def seconds(step: str, load: Load, gpu: bool) -> float:
    """The work itself, on a slow machine."""
    encoded, pooled = (500.0, 200_000) if gpu else (15.0, 15_000)  # tiles per second
    costs = [max(1, _weights_mb(each.weights) / USUAL_WEIGHTS_MB) for each in load.encodings if each.weights]
    encoded /= sum(costs) or 1
    selected = load.slides * min(load.top_k, load.tiles)
    return {
        "synthesize": load.slides * 0.1,
        "weights": 5,
        "tile": load.slides * (0.1 if load.small else 10),
        **dict.fromkeys(("import_features", "average"), load.tiles / 5000),
        **dict.fromkeys(ENCODING, load.tiles / encoded),
        "train": load.epochs * (load.tiles / pooled + load.slides * 0.03),
        **dict.fromkeys(TUNING, load.epochs * selected * 3 / encoded),
        "learn_stain": load.epochs * (0.5 if gpu else 20),
        "predict": load.runs * (load.tiles / pooled + selected / encoded),
        "dictionary": load.runs * load.slides * 0.01,
    }.get(step, 1)


def gpu_present() -> bool:
    """Asks the vendor's tool, which nodes without a GPU often have too. Planning must not touch CUDA itself."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    if not shutil.which("nvidia-smi"):
        return bool(shutil.which("rocm-smi")) and Path("/dev/kfd").exists()
    return subprocess.run(["nvidia-smi", "--list-gpus"], capture_output=True).stdout.startswith(b"GPU")


def gpu_granted() -> bool:
    """A cluster job plans anew, and is not told of `--resources=gpu=0`. So it goes by what it was given."""
    if "SLURM_JOB_ID" in os.environ:
        return any(os.environ.get(name) for name in ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "SLURM_GPUS_ON_NODE"))
    return gpu_present()
