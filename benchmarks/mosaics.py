"""Lay labelled 96 px tiles out as slides with known lesions: the cohorts of docs/results.md.

TILES holds train/, val/ and test/, each with normal/ and tumor/ folders of pictures. A part's slides take only that
part's tiles. OUT gets the slides, their outlines and samples.csv.
"""

import argparse
import io
from itertools import cycle
from pathlib import Path

import numpy as np
import shapely
from inputs import write_slide
from PIL import Image, ImageFilter

from slidebag.files import write_csv, write_json

SIDE, MPP, GLASS = 96, 0.972, 242
ROWS, COLUMNS = 18, 20
SLIDES = {"train": 120, "val": 40, "test": 100}
HEADER = "slide_id path label patient_id split center annotation tissue_tiles tumor_tiles tumor_share"


def tiles_in(folder, rng):
    """Without end, flipped and turned at random. Each comes once before any comes again."""
    paths = sorted(folder.glob("[!.]*"))
    if not paths:
        raise SystemExit(f"{folder} holds no tiles. See --help for the layout.")
    while True:
        for number in rng.permutation(len(paths))[::-1]:
            tile = np.asarray(Image.open(paths[number]).convert("RGB"))
            if tile.shape[:2] != (SIDE, SIDE):
                raise SystemExit(f"{paths[number]} is not {SIDE} px square. Crop it.")
            yield np.rot90(tile[:, :: rng.choice([1, -1])], rng.integers(4))


def other_stain(image):
    """The optical density of red times 0.7, and of blue times 1.25."""
    table = GLASS * (np.arange(256)[:, None] / GLASS) ** np.array([0.7, 1, 1.25])
    return table.clip(0, 255).round().astype(np.uint8)[image, np.arange(3)]


def other_scanner(image):
    """A softer focus, and harder compression."""
    Image.fromarray(image).filter(ImageFilter.GaussianBlur(0.7)).save(file := io.BytesIO(), "JPEG", quality=50)
    return np.asarray(Image.open(file))


SHIFTS = {"stain": other_stain, "scanner": other_scanner}


def nearest(cells, point, count):
    return cells[np.argsort(((cells - point) ** 2).sum(1), kind="stable")[:count]]


def mosaic(label, pools, rng):
    """A round piece of tissue, its size in tiles, and the cells of its lesion, which is small or large at even odds."""
    tissue = nearest(np.indices((ROWS, COLUMNS)).reshape(2, -1).T, rng.uniform(8, 10, 2), rng.integers(60, 141))
    size = rng.integers(3, 7) if rng.random() < 0.5 else rng.integers(10, 31)
    lesion = nearest(tissue, rng.choice(tissue), size if label == "tumor" else 0).tolist()
    image = np.full((ROWS * SIDE, COLUMNS * SIDE, 3), GLASS, np.uint8)
    for row, column in tissue.tolist():
        tile = next(pools["tumor" if [row, column] in lesion else "normal"])
        image[row * SIDE : (row + 1) * SIDE, column * SIDE : (column + 1) * SIDE] = tile
    return image, len(tissue), lesion


def outline(lesion):
    boxes = [shapely.box(x * SIDE, y * SIDE, (x + 1) * SIDE, (y + 1) * SIDE) for y, x in lesion]
    return {"type": "Feature", "geometry": shapely.union_all(boxes).__geo_interface__, "properties": {}}


def write_cohort(tiles, out, seed=0, scale=1.0, confounding=None, shift="stain"):
    rng, rows = np.random.default_rng(seed), [HEADER.split()]
    (out / "slides").mkdir(parents=True, exist_ok=True)
    for part, count in SLIDES.items():
        pools = {label: tiles_in(tiles / part / label, rng) for label in ("normal", "tumor")}
        for number, label in zip(range(max(4, round(count * scale))), cycle(pools)):
            name, agreement = f"{part}_{number:03}", 0.5 if part == "test" else confounding
            shifted = confounding is not None and (rng.random() < agreement) == (label == "tumor")
            image, size, lesion = mosaic(label, pools, rng)
            slide, annotation = f"slides/{name}.tif", f"annotations/{name}.geojson" if lesion else ""
            write_slide(out / slide, SHIFTS[shift](image) if shifted else image, MPP, 256, (1, 2, 4, 8))
            if lesion:
                write_json(out / annotation, outline(lesion))
            counts = size, len(lesion), round(len(lesion) / size, 4)
            rows.append([name, slide, label, name, part, "B" if shifted else "A", annotation, *counts])
    write_csv(out / "samples.csv", rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tiles", type=Path, metavar="TILES")
    parser.add_argument("out", type=Path, metavar="OUT")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of slides")
    parser.add_argument(
        "--confounding", type=float, help="add a centre B; outside the test part, centre follows label for this share"
    )
    parser.add_argument("--shift", choices=SHIFTS, default="stain", help="how centre B differs")
    write_cohort(**vars(parser.parse_args()))
