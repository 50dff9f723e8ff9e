"""Other packages on the same work, in an environment of their own: peers.py readers|features|epochs ARGUMENTS."""

import json
import sys
import time

import numpy as np
from timing import seconds


def readers(path, coords_file, footprint):
    """CPU-seconds for the same tiles. The peers are spared any resizing."""
    import fastslide
    import tiffslide

    coords, footprint = np.load(coords_file).tolist(), int(footprint)

    def stored_level(slide):
        level = max(number for number, each in enumerate(slide.level_downsamples) if each <= footprint / 256 * 1.01)
        factor = round(slide.level_downsamples[level])
        return level, factor, (footprint // factor,) * 2

    def with_fastslide():
        with fastslide.FastSlide.from_file_path(path) as slide:
            level, factor, size = stored_level(slide)
            for x, y in coords:
                slide.read_region((x // factor, y // factor), level, size).numpy()

    def with_tiffslide():
        with tiffslide.TiffSlide(path) as slide:
            level, _, size = stored_level(slide)
            for corner in coords:
                slide.read_region(tuple(corner), level, size, as_array=True)

    both = {"fastslide": with_fastslide, "tiffslide": with_tiffslide}
    print(json.dumps({name: seconds(read, 2, time.process_time) for name, read in both.items()}))


def features(path):
    """LazySlide from a slide to features, with its own tissue detection and defaults. Prints its tile count."""
    import lazyslide
    import plain
    from torchvision import transforms

    slide = lazyslide.open_wsi(path, store=None)
    lazyslide.pp.find_tissues(slide)
    lazyslide.pp.tile_tissues(slide, 256, mpp=0.5)
    prepare = transforms.Compose(plain.TO_INPUT)
    found = lazyslide.tl.feature_extraction(slide, plain.resnet50_trunc(), transform=prepare, return_features=True)
    print(len(found))


def epochs(folder):
    """torchmil's models, as near to slidebag's shapes as their arguments allow, in the plain training loop."""
    import plain_mil
    from torch import nn
    from torchmil import models

    class Loss(nn.Module):
        def __init__(self, model):
            super().__init__()
            self.model = model

        def forward(self, bag, label):
            mask = [] if isinstance(self.model, models.TransMIL) else [bag.new_ones(1, len(bag), dtype=bool)]
            return sum(self.model.compute_loss(label[None].float(), bag[None], *mask)[1].values())

    def embedding(dropout):
        return nn.Sequential(nn.Linear(1024, 512), nn.ReLU(), nn.Dropout(dropout))

    shape = (3750, 1024)
    builders = {
        "abmil": lambda: Loss(models.ABMIL(shape, att_dim=1024)),
        "clam_sb": lambda: Loss(models.CLAM_SB(shape, att_dim=256, k_sample=8, gated=True, feat_ext=embedding(0.25))),
        "dsmil": lambda: Loss(models.DSMIL(shape)),
        "transmil": lambda: Loss(models.TransMIL(shape, att_dim=512, n_heads=8, n_landmarks=256, dropout=0.1)),
        "dtfd": lambda: Loss(models.DTFDMIL(shape, n_groups=4, feat_ext=embedding(0))),
    }
    plain_mil.time_epochs(builders, folder)


if __name__ == "__main__":
    {"readers": readers, "features": features, "epochs": epochs}[sys.argv[1]](*sys.argv[2:])
