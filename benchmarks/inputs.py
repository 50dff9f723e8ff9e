"""Slides and bags to measure on."""

from dataclasses import replace
from itertools import product

import numpy as np
import tifffile
import torch
from PIL import Image

from slidebag.cohorts.roster import roster
from slidebag.datasets.synthetic import synthesize_slide
from slidebag.store.specs import Synthetic


def repeated_tiles(level, tile, repeats):
    """Those of `level` laid `repeats` times each way, which need not fit in memory."""
    (height, width, _), wrapped = level.shape, np.pad(level, [(0, tile), (0, tile), (0, 0)], "wrap")
    for y, x in product(range(0, repeats * height, tile), range(0, repeats * width, tile)):
        yield wrapped[y % height :, x % width :][:tile, :tile]


def write_slide(path, image, mpp, tile, factors, compression="jpeg", aperio=False, repeats=1):
    description = f"Aperio Image Library v12\r\n|MPP = {mpp}" if aperio else None
    with tifffile.TiffWriter(path) as tiff:
        for factor in factors:
            level = np.asarray(Image.fromarray(image).reduce(factor))
            tiff.write(
                repeated_tiles(level, tile, repeats) if repeats > 1 else level,
                shape=(repeats * level.shape[0], repeats * level.shape[1], 3),
                dtype=np.uint8,
                tile=(tile, tile),
                photometric="rgb",
                compression=compression,
                compressionargs={"level": 85} if compression == "jpeg" else {"level": 38, "codecformat": "j2k"},
                subfiletype=int(factor > 1),
                resolution=(1e4 / mpp / factor,) * 2,
                resolutionunit="CENTIMETER",
                description=description,
                metadata=None,
            )
    return path


def synthetic_slides(folder, repeats=1):
    """Two 40x slides of about 650 × repeats² tiles: one laid out like Camelyon's files, and one like TCGA's."""
    rng, pieces = np.random.default_rng(0), []
    for sample in roster(Synthetic(slides=169)):
        synthesize_slide("detection", replace(sample, path=folder / "piece.tif", annotation=None))
        middle = Image.fromarray(tifffile.imread(folder / "piece.tif")[128:384, 128:384])
        enlarged = np.asarray(middle.resize((1024, 1024), Image.Resampling.BICUBIC))
        pieces.append(np.clip(enlarged + rng.normal(0, 3, (1024, 1024, 1)), 0, 255).astype(np.uint8))
    tissue = np.vstack([np.hstack(pieces[row : row + 13]) for row in range(0, 169, 13)])
    image = np.pad(tissue, [(2560, 2560), (2560, 2560), (0, 0)], constant_values=242)
    return [
        write_slide(folder / "synthetic_stored_20x.tif", image, 0.25, 512, (1, 2, 4, 8, 16, 32), repeats=repeats),
        write_slide(folder / "synthetic_only_40x.svs", image, 0.25, 240, (1, 4, 16), aperio=True, repeats=repeats),
    ]


def write_bags(folder, **counts):
    """Random bags of 3,750 x 1,024, so many for each part of the split, and their sample sheet."""
    folder.mkdir()
    rng, rows = np.random.default_rng(0), ["path,label,split"]
    for part, count in counts.items():
        for number in range(count):
            torch.save(torch.from_numpy(rng.random((3750, 1024), np.float32)), folder / f"{part}{number:03}.pt")
            rows.append(f"{part}{number:03}.pt,{'ab'[number % 2]},{part}")
    (folder / "samples.csv").write_text("\n".join(rows))
    return folder
