from collections.abc import Iterator
from functools import partial
from itertools import groupby

import numpy as np

from slidebag.concurrency import Allocation
from slidebag.devices import lease, spare_bytes
from slidebag.errors import SlidebagError, listing, raise_all
from slidebag.features import hdf5
from slidebag.features.twins import twins
from slidebag.files import load_about, save_arrays
from slidebag.mil.bags import Bags
from slidebag.models.assembly import Assembler
from slidebag.models.scoring import Scorer
from slidebag.steps.lineage import current, lineage
from slidebag.steps.pixels import read_pixels, tile_offset
from slidebag.steps.runs import read_bag
from slidebag.store.locations import location
from slidebag.store.manifests import read_manifest, slides_of, slides_seen
from slidebag.store.specs import Features, Prediction
from slidebag.store.tasks import PredictTask


def predict(task: PredictTask, allocation: Allocation) -> None:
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
                bags = bags or Bags(
                    partial(read_bag, width=about["width"]), device, spare_bytes(device, allocation.memory_mb)
                )
                slides = read_manifest(spec.slides)
                arrays = _score(spec, slides, bags, Assembler(device))
                save_arrays(spec.path, arrays, {"diverged": False, "slides": slides, "parents": _parents(spec)})


def _parents(spec: Prediction) -> str | None:
    slides = slides_of(*read_manifest(spec.slides))
    return lineage([spec.run.path, *spec.run.rests_on, *map(spec.features.path, slides)])


def _leaks(specs: list[Prediction]) -> Iterator[str]:
    """A training slide that was renamed, and converted or saved in another format, shows only in its features."""
    for _, group in groupby((spec for spec in specs if not spec.corruption), key=lambda spec: spec.features.key):
        same = list(group)
        sides = [
            (set(slides_seen(split)), set(slides_of(*read_manifest(slides))))
            for split, slides in {(spec.run.split, spec.slides) for spec in same}
        ]
        paths = map(same[0].features.path, sorted({key for seen, scored in sides for key in seen | scored}))
        for pair in twins({path: hdf5.read_shape(path) for path in paths if path.exists()}, hdf5.read_features):
            keys = {path.stem for path in pair}
            if any(keys <= seen | scored and keys & seen and keys & scored for seen, scored in sides):
                first, second = (location(path.stem).path for path in pair)
                yield (
                    f"{first} and {second} have the same features, so a model would be scored on a slide that it has "
                    "seen. List one of them under its cohort's `exclude`."
                )


def _score(spec: Prediction, names: list[str], bags: Bags, assembler: Assembler) -> dict[str, np.ndarray]:
    """Probabilities by bag, and tile scores by slide."""
    scorer, features = Scorer(assembler, spec.run, spec.top_k), spec.features
    files = [features.paths(name) for name in names]
    bags.keep_only(files)
    probabilities = []
    by_slide: list[dict[str, np.ndarray]] = []
    for name, bag in zip(names, bags.stream(files), strict=True):
        verdict = scorer(name, bag, partial(read_pixels, name, features, assembler.device))
        if not np.isfinite(verdict.probabilities).all():
            slides = listing(location(key).path for key in slides_of(name))
            raise SlidebagError(f"{slides} overflows the model {spec.run.path.name}. Check its features' scale.")
        probabilities.append(verdict.probabilities)
        by_slide += _placed(verdict.tiles, name, features)
    arrays = {f"tiles.{number}.{kind}": values for number, each in enumerate(by_slide) for kind, values in each.items()}
    return arrays | {"slides.probabilities": np.stack(probabilities)}


def _placed(scores: dict[str, np.ndarray], bag: str, features: Features) -> Iterator[dict[str, np.ndarray]]:
    """Each slide's share of a bag's tile scores, with where those tiles lie."""
    start = 0
    for key in slides_of(bag):
        if features.tiling and (grid := hdf5.read_grid(features.path(key))):
            offset = tile_offset(key, features)
            places = {"coords": grid.coords.astype(np.int32), "footprint": np.array(grid.footprint), "offset": offset}
            yield {kind: values[..., start : start + len(grid.coords)] for kind, values in scores.items()} | places
            start += len(grid.coords)
