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
import yaml
from encoding import cascade, features, stage_3, throughput, trained
from inputs import synthetic_slides, write_bags, write_slide
from timing import HERE, SLIDEBAG, answer, process, processor, seconds

from slidebag import open_slide
from slidebag.concurrency import allocated_cores
from slidebag.features.hdf5 import read_features
from slidebag.features.tiles import TileReader
from slidebag.slides.grid import lay_tiles
from slidebag.store.specs import Corruption, Features, Tiling
from slidebag.transforms.corruptions.chain import CorruptionChain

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
        middle = slide.read_tiles([np.array(slide.dimensions) // 2 - 4096], slide.mpp, 8192)[0]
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
            times = answer(peers, HERE / "peers.py", "readers", path, folder / "coords.npy", grid.footprint)
            for name, taken in times.items():
                print(f"    {name}: {count / taken:.0f}, {taken / ours:.1f}x")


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


def interfaces(slides, folder, peers):
    """One slide through resnet18 by each interface, as whole processes."""
    model = {"cohort": "drawn", "seeds": 1, "epochs": 1}
    project = trained(folder / "interfaces", {"model": model}, ["model"], slides[-1])
    small = next(project.glob("results/store/synthetic/*/*2.tif"))
    in_python = "import sys, slidebag; slidebag.load_model('results/models/model').predict(sys.argv[1])"
    for path in (small, slides[-1].absolute()):
        (project / "new.csv").write_text(f'path,label,patient_id\n"{path}",tumor,new')
        commands = {
            "encode": (*SLIDEBAG, "encode", path, "--out", "features"),
            "predict": (*SLIDEBAG, "predict", "results/models/model", path, "--out", "predictions"),
            "Python": (sys.executable, "-c", in_python, path),
            "workflow": (*SLIDEBAG, "run", "results/tables/model.csv"),
        }
        times = [f"{name} {process(*command, cwd=project)[0]:.1f} s" for name, command in commands.items()]
        print(f"{len(read_features(project / 'features' / f'{path.stem}.h5')):,} tiles: {', '.join(times)}")


def corruption(slides, folder, peers):
    """JPEG, brightness and hue at severity 2, tiles per CPU-second."""
    torch.set_num_threads(1)
    with open_slide(slides[0]) as slide:
        tiles = slide.read_tiles(lay_tiles(slide, Tiling()).coords[:64], 0.5, 256)
    corrupter, seeds = CorruptionChain(Corruption(names=("jpeg", "brightness", "hue"), severity=2)), [[0]] * len(tiles)
    ours = cpu_seconds(
        lambda: corrupter.on_device(torch.from_numpy(corrupter.on_host(tiles.copy(), seeds)).permute(0, 3, 1, 2), seeds)
    )
    theirs = cpu_seconds(lambda: [plain.corrupt(tile) for tile in tiles], 2)
    print(f"{len(tiles) / ours:.0f} against {len(tiles) / theirs:.0f}, {theirs / ours:.1f}x")


def training(slides, folder, peers):
    """An epoch of each aggregator on bags of 3,750 x 1,024."""
    count = 40 if torch.cuda.is_available() else 6
    bags = write_bags(folder / "epoch", train=count)
    others = {"plain": answer(sys.executable, HERE / "plain_mil.py", bags)}
    if peers:
        others["torchmil"] = answer(peers, HERE / "peers.py", "epochs", bags)
    for name, (taken, share) in answer(sys.executable, HERE / "aggregators.py", bags).items():
        ratios = ", ".join(f"{times[name] / taken:.2f}x {other}" for other, times in others.items() if name in times)
        print(f"{name}: {count * 3750 / taken:,.0f} tiles/s, {ratios}, {share:.0%} of the limit")


def seeds(slides, folder, peers):
    """Five seeds of CLAM from .pt files to a model through the workflow, against five times a plain run."""
    train, epochs = (100, 20) if torch.cuda.is_available() else (20, 4)
    bags = write_bags(folder / "cell", train=train, val=train // 5, test=2)
    config = {
        "cohorts": {"bags": {"samples": "samples.csv", "features": "."}},
        "experiments": {"cell": {"aggregator": "clam_sb", "seeds": 5, "epochs": epochs}},
    }
    (bags / "config.yaml").write_text(yaml.safe_dump(config))
    ours = process(*SLIDEBAG, "run", "results/models/cell", cwd=bags)[0]
    theirs = 5 * process(sys.executable, HERE / "plain_mil.py", bags, epochs)[0]
    print(f"{train} slides, {epochs} epochs: {ours:.0f} s against {theirs:.0f} s, {theirs / ours:.2f}x")


def finetuning(slides, folder, peers):
    """An epoch of stage 2 with resnet50_trunc, on tiles of 224 px: 2 slides of 64, or on a GPU 16 of 512."""
    outputs = (process(sys.executable, HERE / "finetuning.py", name)[2] for name in ("finetuning", "plain_finetuning"))
    ours, theirs = (float(output.split()[-1]) for output in outputs)
    print(f"{ours:.2f} s against {theirs:.2f} s, {theirs / ours:.2f}x")


def finetuning_memory(slides, folder, peers):
    """One stage-2 step of resnet50_trunc on 2,048 tiles of 224 px."""
    _, peak, output = process(sys.executable, HERE / "finetuning.py", "large_step")
    print(f"peak {peak:.2f} GB. {output.strip()}")


def startup(slides, folder, peers):
    """slidebag --help."""
    print(f"{min(process(Path(sys.executable).with_name('slidebag'), '--help')[0] for _ in range(5)):.2f} s")


BENCHMARKS = {
    each.__name__: each
    for each in (
        reading,
        tiling,
        features,
        throughput,
        stage_3,
        cascade,
        interfaces,
        corruption,
        training,
        seeds,
        finetuning,
        finetuning_memory,
        startup,
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slides", nargs="*", type=Path, help="40x slides; by default, two synthetic ones")
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    parser.add_argument("--peers", help="a python that has fastslide, tiffslide, lazyslide and torchmil")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        chosen = arguments.slides or synthetic_slides(Path(scratch), 4 if torch.cuda.is_available() else 1)
        print(processor(), *map(torch.cuda.get_device_name, range(torch.cuda.device_count())), sep="; ")
        for name in arguments.only:
            print(f"\n{name}: {BENCHMARKS[name].__doc__}", flush=True)
            BENCHMARKS[name](chosen, Path(scratch), arguments.peers)
