from collections.abc import Iterator
from functools import partial
from itertools import groupby

import numpy as np

from slidebag.concurrency import Allocation
from slidebag.devices import lease, spare_bytes
from slidebag.errors import SlidebagError, listing, raise_all
from slidebag.features import hdf5
from slidebag.features.placing import foreign_grid
from slidebag.features.twins import twins
from slidebag.files import load_about, save_arrays
from slidebag.methods.vib.selection import among_all
from slidebag.mil.bags import Bags
from slidebag.models.assembly import Assembler
from slidebag.models.scoring import Scorer
from slidebag.slides.slide import open_slide
from slidebag.steps.lineage import current, lineage
from slidebag.steps.pixels import read_pixels, tile_offset
from slidebag.steps.runs import read_bag
from slidebag.store.locations import location, verified_path
from slidebag.store.manifests import read_manifest, slides_of, slides_seen
from slidebag.store.specs import Prediction
from slidebag.store.tasks import PredictTask


def predict(task: PredictTask, allocation: Allocation) -> None:
    """Predictions come sorted by their features, so each set of bags is loaded once."""
    pending = [spec for spec in task.predictions if not current(spec.path, _parents(spec))]
    raise_all(_leaks(pending))
    with lease(allocation.threads, allocation.gpu) as device:
        assembler = Assembler(device)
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
                arrays = _score(spec, slides, bags, assembler)
                save_arrays(spec.path, arrays, {"diverged": False, "slides": slides, "parents": _parents(spec)})


def _parents(spec: Prediction) -> str | None:
    slides = slides_of(*read_manifest(spec.slides))
    return lineage([spec.run.path, *spec.run.rests_on, *map(spec.features.path, slides)])


def _leaks(specs: list[Prediction]) -> Iterator[str]:
    """A training slide that was renamed, and converted or saved in another format, shows only in its features."""
    for _, group in groupby((spec for spec in specs if not spec.corruption), key=lambda spec: spec.features.key):
        same = list(group)
        sides = [
            (set(slides_seen(split)), set(slides_of(*read_manifest(slides))) - set(slides_seen(split, "train")))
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
    """Predictions by bag, and tile scores by slide."""
    scorer, features = Scorer(assembler, spec.run, spec.top_k), spec.features
    files = [features.paths(name) for name in names]
    bags.keep_only(files)
    predictions, is_placed = [], bool(features.tiling or spec.placed) and not spec.bare
    by_slide: list[dict[str, np.ndarray]] = []
    for name, bag in zip(names, bags.stream(files), strict=True):
        verdict = scorer(name, bag, partial(read_pixels, name, features, assembler.device), is_placed)
        if not np.isfinite(verdict.prediction).all():
            slides = listing(location(key).path for key in slides_of(name))
            raise SlidebagError(f"{slides} overflows the model {spec.run.path.name}. Check its features' scale.")
        predictions.append(verdict.prediction)
        by_slide += _placed(verdict.tiles, name, spec) if is_placed else []
    arrays = {f"tiles.{number}.{kind}": values for number, each in enumerate(by_slide) for kind, values in each.items()}
    return arrays | {"slides.probabilities": np.stack(predictions)}  # so called for any target


def _placed(scores: dict[str, np.ndarray], bag: str, spec: Prediction) -> Iterator[dict[str, np.ndarray]]:
    """Each slide's share of a bag's tile scores, with where those tiles lie. It is empty if that is not known."""
    start, features = 0, spec.features
    for key in slides_of(bag):
        end = start + hdf5.read_shape(features.path(key))[0]
        own, start = {kind: values[..., start:end] for kind, values in scores.items()}, end
        if features.tiling:
            grid, offset = hdf5.read_grid(features.path(key)), tile_offset(key, features)
        else:
            with open_slide(location(key).pixels, location(key).mpp) as slide:
                grid, offset = foreign_grid(verified_path(key), slide), np.array(slide.offset)
        if grid and features.screened and (whole := hdf5.read_grid(features.screened.path(key))):
            own, grid = among_all(own, [grid], [whole]), whole
        if grid:
            own |= {"coords": grid.coords.astype(np.int32), "footprint": np.array(grid.footprint), "offset": offset}
        yield own if grid else {}
