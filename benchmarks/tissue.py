"""What tissue detection keeps of the hard cases, and what it costs.

    python benchmarks/tissue.py DATA [--masks FOLDER] [--cohort SAMPLES_CSV]

DATA is the folder of public test data. A reference tile is at least half darker than the glass, by a rule that shares
no code with the detector.
"""

import argparse
import csv
import tempfile
import time
import tracemalloc
from pathlib import Path
from unittest.mock import patch

import numpy as np
import tifffile
from PIL import Image
from timing import seconds

from slidebag import SlidebagError, open_slide
from slidebag.slides.annotations import read_outline, touched
from slidebag.slides.grid import lay_tiles
from slidebag.slides.overview import read_overview
from slidebag.store.specs import Tiling

OVERVIEW_TILING = Tiling(mpp=4, size=32)  # 16 px at 8 µm/px, the area of a default tile


def as_slide(pixels, path):
    tifffile.imwrite(path, pixels, tile=(256, 256), resolution=(1250, 1250), resolutionunit="CENTIMETER", metadata=None)
    return path


def reference_tiles(slide, footprint):
    """Darker is 7% under the 98th percentile of brightness."""
    overview = read_overview(slide, footprint / 16)
    grey = np.asarray(Image.fromarray(overview.pixels).convert("L"))
    dark, side = grey < 0.93 * np.percentile(grey, 98), footprint / overview.downsample
    places = np.ndindex(*(int(np.ceil(length / footprint)) for length in slide.dimensions))
    return {
        (x * footprint, y * footprint)
        for x, y in places
        if dark[round(y * side) : round((y + 1) * side), round(x * side) : round((x + 1) * side)].sum() >= side**2 / 2
    }


def shares(path, tiling, masks):
    with open_slide(path) as slide:
        try:
            grid = lay_tiles(slide, tiling, picture=masks and masks / f"{path.stem}.jpg")
        except SlidebagError as error:
            return f"| {path.stem} | {str(error).removeprefix(str(path)).strip()} |"
        reference = reference_tiles(slide, grid.footprint)
    kept = len(reference & set(map(tuple, grid.coords.tolist()))) / len(reference)
    counts = f"{len(grid.coords):,} | {len(reference):,}"
    return f"| {path.stem} | {counts} | {kept:.1%} | {grid.ink:.1%} | {grid.untiled:.1%} |"


def cost(pixels, folder):
    """On the largest overview there can be, filled with copies of `pixels`, and without the time to read it."""
    filled = np.pad(pixels, [(0, 4000 - side) for side in pixels.shape[:2]] + [(0, 0)], "wrap")
    with open_slide(as_slide(filled, folder / "large.tif")) as slide:
        overview = read_overview(slide, 1)
        with patch("slidebag.slides.grid.read_overview", return_value=overview):
            took = seconds(lambda: lay_tiles(slide, OVERVIEW_TILING, picture=folder / "a.jpg"), 7, time.process_time)
            tracemalloc.start()
            lay_tiles(slide, OVERVIEW_TILING)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
    return f"{took:.2f} s of CPU time, {peak / 1e6:.0f} MB"


def tumour_tiles(sheet):
    kept = drawn = 0
    for row in csv.DictReader(sheet.read_text().splitlines()):
        if row["annotation"]:
            with open_slide(sheet.parent / row["path"]) as slide:
                grid = lay_tiles(slide, Tiling(mpp=0.972, size=96))
            kept += touched(read_outline(sheet.parent / row["annotation"]), grid.coords, grid.footprint).sum()
            drawn += int(row["tumor_tiles"])
    return f"{kept:,} of {drawn:,} tumour tiles kept"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--masks", type=Path, help="a folder for the mask pictures")
    parser.add_argument("--cohort", type=Path, help="the lymph-node cohort's sample sheet")
    arguments = parser.parse_args()
    cases = arguments.data / "hard_cases"
    overviews = {path.stem: np.asarray(Image.open(path).convert("RGB")) for path in cases.glob("overviews/*.jpg")}
    print("| Slide | Tiles | Reference tiles | Of them kept | `ink` | `untiled` |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for path in sorted(cases.glob("tissue/*.tif")):
            print(shares(path, Tiling(), arguments.masks))
        for name, pixels in sorted(overviews.items()):
            print(shares(as_slide(pixels, Path(folder, f"{name}.tif")), OVERVIEW_TILING, arguments.masks))
        for name in ("he_pale_red_pen", "ihc_lung_cd31"):
            print(f"16 M pixels of {name}: {cost(overviews[name], Path(folder))}")
    if arguments.cohort:
        print(tumour_tiles(arguments.cohort))


if __name__ == "__main__":
    main()
