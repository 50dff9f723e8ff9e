from collections.abc import Iterator
from functools import partial
from itertools import groupby

import numpy as np

from slidebag.devices import lease, spare_bytes
from slidebag.errors import SlidebagError, raise_all
from slidebag.features import store
from slidebag.features.twins import twins
from slidebag.files import load_about, save_arrays
from slidebag.mil.bags import Bags
from slidebag.models.assembly import Assembler
from slidebag.models.scoring import Scorer
from slidebag.plan.locations import location
from slidebag.plan.specs import Prediction
from slidebag.plan.tasks import PredictTask, read_manifest
from slidebag.steps.lineage import current, lineage
from slidebag.steps.pixels import read_pixels
from slidebag.steps.runner import Allocation
from slidebag.steps.runs import feature_reader


def run(task: PredictTask, allocation: Allocation) -> None:
    """Predictions come sorted by their features, so each set of bags is loaded once."""
    pending = [spec for spec in task.predictions if not current(spec.path, _parents(spec))]
    raise_all(_leaks(pending))
    with lease(allocation.threads, allocation.gpu) as device:
        for _, specs in groupby(pending, key=lambda spec: spec.features.key):
            bags = None
            for spec in specs:
                about = load_about(spec.run.path)
                if about["diverged"]:
                    save_arrays(spec.path, {}, {"diverged": True, "parents": _parents(spec)})
                    continue
                bags = bags or Bags(feature_reader(about["width"]), device, spare_bytes(device, allocation.memory_mb))
                slides = read_manifest(spec.slides)
                arrays = _score(spec, slides, bags, Assembler(device))
                save_arrays(spec.path, arrays, {"diverged": False, "slides": slides, "parents": _parents(spec)})


def _parents(spec: Prediction) -> str | None:
    models = [each.path for each in (spec.run, *spec.run.parents, spec.run.dictionary) if each]
    return lineage([*models, *map(spec.features.path, read_manifest(spec.slides))])


def _leaks(specs: list[Prediction]) -> Iterator[str]:
    """A training slide that was renamed, and converted or saved in another format, shows only in its features."""
    for _, group in groupby((spec for spec in specs if not spec.corruption), key=lambda spec: spec.features.key):
        same = list(group)
        sides = [
            ({key for part in read_manifest(split).values() for key, _ in part}, set(read_manifest(slides)))
            for split, slides in {(spec.run.split, spec.slides) for spec in same}
        ]
        paths = map(same[0].features.path, sorted({key for seen, scored in sides for key in seen | scored}))
        for pair in twins({path: store.read_shape(path) for path in paths if path.exists()}, store.read_features):
            keys = {path.stem for path in pair}
            if any(keys <= seen | scored and keys & seen and keys & scored for seen, scored in sides):
                first, second = (location(path.stem).path for path in pair)
                yield (
                    f"{first} and {second} have the same features, so a model would be scored on a slide that it has "
                    "seen. List one of them under its cohort's `exclude`."
                )


def _score(spec: Prediction, slides: list[str], bags: Bags, assembler: Assembler) -> dict[str, np.ndarray]:
    scorer, features = Scorer(assembler, spec.run, spec.top_k), spec.features
    paths = [features.path(key) for key in slides]
    bags.keep_only(paths)
    arrays: dict[str, np.ndarray] = {}
    probabilities = []
    for number, (key, bag) in enumerate(zip(slides, bags.stream(paths), strict=True)):
        verdict = scorer(key, bag, partial(read_pixels, key, features, assembler.device))
        if not np.isfinite(verdict.probabilities).all():
            raise SlidebagError(
                f"{location(key).path} overflows the model {spec.run.path.name}. Check its features' scale."
            )
        probabilities.append(verdict.probabilities)
        if features.tiling and (grid := store.read_grid(paths[number])):
            tiles = features.tiling.path(key)  # which a new reader writes again, while features stay
            offset = store.read_about(tiles if tiles.exists() else paths[number])["offset"]
            places = {"coords": grid.coords.astype(np.int32), "footprint": np.array(grid.footprint), "offset": offset}
            arrays |= {f"tiles.{number}.{name}": values for name, values in (verdict.tiles | places).items()}
    return arrays | {"slides.probabilities": np.stack(probabilities)}
