from functools import partial
from itertools import groupby

import numpy as np

from slidebag.devices import lease, spare_bytes
from slidebag.errors import SlidebagError
from slidebag.features import store
from slidebag.files import load_about, save_arrays
from slidebag.mil.bags import Bags
from slidebag.models.assembly import Assembler
from slidebag.models.scoring import Scorer
from slidebag.plan.locations import location
from slidebag.plan.specs import Prediction
from slidebag.plan.tasks import PredictTask, read_manifest
from slidebag.steps.pixels import read_pixels
from slidebag.steps.runner import Allocation, intact
from slidebag.steps.runs import feature_reader


def run(task: PredictTask, allocation: Allocation) -> None:
    """Predictions come sorted by their features, so each set of bags is loaded once."""
    pending = [spec for spec in task.predictions if not intact(spec.path)]
    with lease(allocation.threads, allocation.gpu) as device:
        for _, specs in groupby(pending, key=lambda spec: spec.features.key):
            bags = None
            for spec in specs:
                about = load_about(spec.run.path)
                if about["diverged"]:
                    save_arrays(spec.path, {}, {"diverged": True})
                    continue
                bags = bags or Bags(feature_reader(about["width"]), device, spare_bytes(device, allocation.memory_mb))
                slides = read_manifest(spec.slides)
                arrays = _score(spec, slides, bags, Assembler(device))
                save_arrays(spec.path, arrays, {"diverged": False, "slides": slides, "threshold": about["threshold"]})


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
        if grid := store.read_grid(paths[number]):
            offset = store.read_about(paths[number])["offset"]
            places = {"coords": grid.coords.astype(np.int32), "footprint": np.array(grid.footprint), "offset": offset}
            arrays |= {f"tiles.{number}.{name}": values for name, values in (verdict.tiles | places).items()}
    return arrays | {"slides.probabilities": np.stack(probabilities)}
