"""slidebag against the plain way, as ratios taken in one run. Uses a GPU if there is one. Keep the machine idle."""

import argparse
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import openslide
import plain
import tifffile
import torch
from measure import process, seconds, synthetic_slides, write_slide

from slidebag import open_slide
from slidebag.concurrency import allocated_cores
from slidebag.features.corruption import Corrupter
from slidebag.features.tiles import TileReader
from slidebag.plan.specs import Corruption, Features, Tiling
from slidebag.slides.grid import lay_tiles

HERE = Path(__file__).parent
CPU = torch.device("cpu")
cpu_seconds = partial(seconds, clock=time.process_time)


def read_all(path, grid, workers):
    with open_slide(path) as slide:
        reader = TileReader(slide, grid, Features(tiling=Tiling()), CPU, "")
        for _ in reader.batches(np.arange(len(grid.coords)), workers):
            pass


def reading(slides, folder, peers):
    """Tiles of 256 px at 0.5 µm/px, per CPU-second."""
    with open_slide(slides[-1]) as slide:
        middle = slide.read_tiles([np.array(slide.dimensions) // 2 - 2048], slide.mpp, 4096)[0]
    resampled = write_slide(folder / "resampled_0.33.tif", middle, 0.33, 256, (1, 4))
    wavelets = write_slide(
        folder / "jpeg2000_40x.svs", middle, 0.25, 256, (1, 4), tifffile.COMPRESSION.APERIO_JP2000_RGB, True
    )
    torch.set_num_threads(1)
    for path in [*slides, resampled, wavelets]:
        with open_slide(path) as slide:
            grid = lay_tiles(slide, Tiling())
        count, cores = len(grid.coords), allocated_cores()
        ours = cpu_seconds(partial(read_all, path, grid, 1))
        theirs = cpu_seconds(lambda: [None for _ in plain.batches(path, grid.coords, grid.footprint)], 2)  # noqa: B023
        scaling = seconds(partial(read_all, path, grid, 1)) / seconds(partial(read_all, path, grid, cores))
        print(
            f"{path.name}: {count / ours:.0f} against {count / theirs:.0f}, {theirs / ours:.1f}x; "
            f"{scaling:.2f}x on {cores} cores"
        )
        if peers and path in slides:
            np.save(folder / "coords.npy", grid.coords)
            for line in process(peers, HERE / "peers.py", path, folder / "coords.npy", grid.footprint)[2].splitlines():
                name, taken = line.split()
                print(f"    {name}: {count / float(taken):.0f}, {float(taken) / ours:.1f}x")


def tiling(slides, folder, peers):
    """Opening a slide, finding tissue and laying tiles, against one OpenSlide read of the overview's level."""

    def overview(path):
        with openslide.OpenSlide(path) as slide:
            level = slide.get_best_level_for_downsample(32.5)
            slide.read_region((0, 0), level, slide.level_dimensions[level])

    def ours(path):
        with open_slide(path) as slide:
            lay_tiles(slide, Tiling(), picture=folder / "mask.jpg")

    for path in slides:
        print(f"{path.name}: {seconds(partial(ours, path)):.3f} s against {seconds(partial(overview, path)):.3f} s")


def features(slides, folder, peers):
    """Slide to resnet50_trunc features, each as a whole process, start-up included."""
    plain.resnet50_trunc()  # so that neither side pays for the download
    for path in slides:
        ours, peak, _ = process(
            sys.executable, "-m", "slidebag", "encode", path, "--out", folder, "--encoder", "resnet50_trunc"
        )
        theirs, their_peak, output = process(sys.executable, HERE / "plain.py", path, folder / f"{path.stem}.h5")
        print(
            f"{path.name}: {ours:.1f} s against {theirs:.1f} s, {theirs / ours:.2f}x; peak {peak:.2f} GB against "
            f"{their_peak:.2f} GB; least cosine {float(output.split()[-1]):.5f}"
        )


def corruption(slides, folder, peers):
    """JPEG, brightness and hue at severity 2, tiles per CPU-second."""
    torch.set_num_threads(1)
    with open_slide(slides[0]) as slide:
        tiles = slide.read_tiles(lay_tiles(slide, Tiling()).coords[:64], 0.5, 256)
    corrupter, seeds = Corrupter(Corruption(names=("jpeg", "brightness", "hue"), severity=2)), [[0]] * len(tiles)
    ours = cpu_seconds(
        lambda: corrupter.on_device(torch.from_numpy(corrupter.on_host(tiles.copy(), seeds)).permute(0, 3, 1, 2), seeds)
    )
    theirs = cpu_seconds(lambda: [plain.corrupt(tile) for tile in tiles], 2)
    print(f"{len(tiles) / ours:.0f} against {len(tiles) / theirs:.0f}, {theirs / ours:.1f}x")


def training(slides, folder, peers):
    """An epoch of each aggregator on bags of 3,750 x 1,024."""
    print(process(sys.executable, HERE / "training.py", "aggregators")[2].strip())


def finetuning(slides, folder, peers):
    """An epoch of stage 2 with resnet50_trunc, on 64 tiles of 224 px a slide."""
    outputs = (process(sys.executable, HERE / "training.py", name)[2] for name in ("finetuning", "plain_finetuning"))
    ours, theirs = (float(output.split()[-1]) for output in outputs)
    print(f"{ours:.1f} s against {theirs:.1f} s, {theirs / ours:.2f}x")


def finetuning_memory(slides, folder, peers):
    """One stage-2 step of resnet50_trunc on 2,048 tiles of 224 px."""
    _, peak, output = process(sys.executable, HERE / "training.py", "large_step")
    print(f"peak {peak:.2f} GB. {output.strip()}")


def startup(slides, folder, peers):
    """slidebag --help."""
    print(f"{min(process(Path(sys.executable).with_name('slidebag'), '--help')[0] for _ in range(5)):.2f} s")


BENCHMARKS = {
    each.__name__: each
    for each in (reading, tiling, features, corruption, training, finetuning, finetuning_memory, startup)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slides", nargs="*", type=Path, help="40x slides; by default, two synthetic ones")
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    parser.add_argument("--peers", help="the python of an environment that has fastslide and tiffslide")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        chosen = arguments.slides or synthetic_slides(Path(scratch))
        for name in arguments.only:
            print(f"\n{name}: {BENCHMARKS[name].__doc__}", flush=True)
            BENCHMARKS[name](chosen, Path(scratch), arguments.peers)
