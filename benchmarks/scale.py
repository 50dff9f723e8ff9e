"""Time and memory at the sizes of large cohorts, slides and bags."""

import argparse
import sys
import tempfile
from pathlib import Path

import h5py
import imagecodecs
import numpy as np
import tifffile
import yaml
from timing import process

AGGREGATORS = ["mean", "max", "abmil", "clam_sb", "dsmil", "dtfd", "transmil"]
RUN = [sys.executable, "-m", "slidebag", "run"]
RNG = np.random.default_rng(0)

READ_EVERY_TILE = """
import sys, slidebag
from slidebag.store.specs import Tiling
from slidebag.slides.grid import lay_tiles
with slidebag.open_slide(sys.argv[1], mpp=0.25) as slide:
    coords = lay_tiles(slide, Tiling()).coords
    print(sum(len(slide.read_tiles(coords[start : start + 256], 0.5, 256)) for start in range(0, len(coords), 256)))
"""
ONE_STEP = """
import sys, torch, slidebag
from slidebag.config.experiments import Experiment
from slidebag.mil import bags, optimizers, training
settings = Experiment().with_settings({"aggregator": sys.argv[1]}).last.training
model = slidebag.build_aggregator(sys.argv[1], 1024, 2)
source = bags.Bags(lambda _: bags.Bag(torch.rand(200_000, 1024)), torch.device("cpu"), 0)
print(training.train_epoch(model, optimizers.build_optimizer(model.parameter_groups(), settings), source, [(0, 1)]))
"""


def write_project(folder, files, cohort, experiment, tables=None):
    rows = [f"{path.name},{'ab'[number % 2]}" for number, path in enumerate(files)]
    (folder / "samples.csv").write_text("\n".join(["path,label", *rows]))
    config = {"cohorts": {"c": {"samples": "samples.csv"} | cohort}, "experiments": {"e": experiment}}
    (folder / "config.yaml").write_text(yaml.safe_dump(config | {"tables": tables or {"t": {"rows": ["e"]}}}))


def planning(folder):
    """A first dry run, fingerprints included: 300 runs on sparse files of 1 GB each."""
    for count in (1000, 10_000):
        (project := folder / str(count)).mkdir()
        files = [project / f"{number}.svs" for number in range(count)]
        for path in files:
            with path.open("wb") as file:
                file.write(path.name.encode())
                file.truncate(1 << 30)
        table = {"rows": [{"experiment": "e", "vary": {"lr": [1e-5 * (1 + step) for step in range(20)]}}]}
        write_project(project, files, {"folds": 5}, {"seeds": 3}, {"t": table})
        taken, peak, _ = process(*RUN, "--dry-run", "--quiet", cwd=project)
        print(f"{count:,} slides: {taken:.1f} s, {peak:.2f} GB")


def large_slide(folder):
    """100,000 x 100,000 px with no smaller level, all of it tissue: tiled, and every tile read."""
    tile = imagecodecs.jpeg_encode(np.uint8(RNG.normal((200, 120, 170), 4, (512, 512, 3))), level=75)
    layout = {"shape": (100_000, 100_000, 3), "dtype": "uint8", "tile": (512, 512), "compression": "jpeg"}
    tifffile.imwrite(folder / "large.tif", (tile for _ in range(196**2)), bigtiff=True, metadata=None, **layout)
    taken, peak, output = process(sys.executable, "-c", READ_EVERY_TILE, folder / "large.tif")
    print(f"{int(output):,} tiles: {taken:.0f} s, {peak:.2f} GB")


def large_bag(folder):
    """One training step on 200,000 tiles of 1,024 features."""
    for name in AGGREGATORS:
        taken, peak, output = process(sys.executable, "-c", ONE_STEP, name)
        print(f"{name}: {taken:.0f} s, {peak:.1f} GB, loss {float(output.split()[-1]):.3f}", flush=True)


def streaming(folder):
    """Training on 7.4 GB of bags in a job that is allotted 2.4 GB, and that the kernel holds to it."""
    files = [folder / f"{number}.h5" for number in range(200)]
    bag = RNG.random((10_000, 1024), np.float32)
    for number, path in enumerate(files):
        with h5py.File(path, "w") as file:
            file["features"] = bag + number % 2 + number / 1000
    write_project(
        folder, files, {"features": ".", "test_fraction": 0.1}, {"aggregator": "dsmil", "seeds": 1, "epochs": 2}
    )
    allotted = "--set-resources", "train:mem_mb=2400", "predict:mem_mb=2400"
    taken, peak, _ = process("prlimit", f"--data={2400 << 20}", *RUN, "results/tables/t.csv", *allotted, cwd=folder)
    print(f"{taken:.0f} s with the import; the largest job peaked at {peak:.2f} GB")


CHECKS = {each.__name__: each for each in (planning, large_slide, large_bag, streaming)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CHECKS, default=list(CHECKS))
    for chosen in parser.parse_args().only:
        print(f"\n{chosen}: {CHECKS[chosen].__doc__}", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            CHECKS[chosen](Path(scratch))
