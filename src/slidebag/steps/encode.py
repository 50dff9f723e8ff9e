import logging

from slidebag.devices import lease
from slidebag.features.extraction import extract
from slidebag.features.tiles import TileReader
from slidebag.models.assembly import Assembler
from slidebag.plan.tasks import FeatureTask
from slidebag.progress import Advance
from slidebag.steps.runner import Allocation, diverged
from slidebag.steps.shards import for_each_slide, pending_slides
from slidebag.steps.tile import open_located, tiles_of

log = logging.getLogger(__name__)


def run(task: FeatureTask, allocation: Allocation) -> None:
    spec, pending = task.features, pending_slides(task)
    if not pending or (spec.tuned and diverged(spec.tuned.path)):
        return
    with lease(allocation.threads, allocation.gpu) as device:
        encoder = Assembler(device).encoder(spec).optimized(device)

        def work(key: str, advance: Advance) -> None:
            assert spec.tiling
            with open_located(key) as slide:
                reader = TileReader(slide, tiles_of(key, slide, spec.tiling), spec, device, key)
                dropped = extract(reader, encoder, spec.path(key), key, advance)
            log.info("%s: encoded, with %d undecodable tiles dropped", slide.path, dropped)

        for_each_slide(pending, f"Encoding with {encoder.about['name']}", work)
