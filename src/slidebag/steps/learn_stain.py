import shutil

import torch

from slidebag.concurrency import Allocation
from slidebag.devices import lease
from slidebag.features.encoder import TileEncoder
from slidebag.features.tiles import TileReader
from slidebag.features.weights import load_weights
from slidebag.files import save_arrays
from slidebag.progress import Advance
from slidebag.steps.lineage import current
from slidebag.steps.shards import for_each_slide
from slidebag.steps.tile import open_located, tiles_of
from slidebag.store.manifests import read_manifest
from slidebag.store.specs import Features, Normalizer
from slidebag.store.tasks import StainTask
from slidebag.transforms.base import STAINS, LearnedStain

# At most 0.8 GB of pixels, whatever the cohort. Slides come in the order of their hashes, which is a random one.
MOST_SLIDES, TILES_A_SLIDE, LONGEST_SIDE = 256, 16, 256


def learn_stain(task: StainTask, allocation: Allocation) -> None:
    spec, stain = task.normalizer, STAINS.chosen(task.normalizer.stain)
    assert isinstance(stain, LearnedStain)
    if current(spec.path):
        return
    scratch = spec.path.with_suffix(".partial")
    with lease(allocation.threads, allocation.gpu) as device:
        critic = (
            TileEncoder(*load_weights(spec.critic.path)).optimized(device, gradients=True).train()
            if spec.critic
            else None
        )
        state = stain.learn(_sample(spec), critic, device, scratch / "progress.pt").state_dict()
    save_arrays(spec.path, {f"model.{name}": value.cpu().numpy() for name, value in state.items()}, {})
    shutil.rmtree(scratch)


def _sample(spec: Normalizer) -> list[torch.Tensor]:
    slides = []

    def read(key: str, _: Advance) -> None:
        with open_located(key) as slide:
            grid = tiles_of(key, slide, spec.tiling)
            reader = TileReader(slide, grid, Features(tiling=spec.tiling), torch.device("cpu"), key)
            whole = reader.batches(reader.spread(TILES_A_SLIDE), 1)
            batches = [tiles[..., :LONGEST_SIDE, :LONGEST_SIDE] for _, tiles in whole]
        if batches:  # a slide that is too damaged for that is named when it is encoded
            slides.append(torch.cat(batches).permute(0, 2, 3, 1))

    for_each_slide(read_manifest(spec.slides)[:MOST_SLIDES], "Sampling tiles", read)
    return slides
