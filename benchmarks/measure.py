"""Timing and peak memory, and slides to measure on."""

import os
import subprocess
import time
from dataclasses import replace

import numpy as np
import tifffile
from PIL import Image

from slidebag.datasets.synthetic import draw_slide
from slidebag.plan.roster import roster
from slidebag.plan.specs import Synthetic


def seconds(work, repeats=3, clock=time.perf_counter):
    """The best of a few."""
    times = []
    for _ in range(repeats):
        start = clock()
        work()
        times.append(clock() - start)
    return min(times)


def process(*command, **options):
    """A command's wall time, peak memory in GB, and output."""
    start = time.perf_counter()
    child = subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )
    output = child.stdout.read()
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, output
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9, output


def write_slide(path, image, mpp, tile, factors, compression="jpeg", aperio=False):
    description = f"Aperio Image Library v12\r\n|MPP = {mpp}" if aperio else None
    with tifffile.TiffWriter(path) as tiff:
        for factor in factors:
            tiff.write(
                np.asarray(Image.fromarray(image).reduce(factor)),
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


def synthetic_slides(folder):
    """Two 40x slides of about 650 tiles: one laid out like Camelyon's files, and one like TCGA's."""
    rng, pieces = np.random.default_rng(0), []
    for sample in roster(Synthetic(slides=169)):
        draw_slide("detection", replace(sample, path=folder / "piece.tif", annotation=None))
        middle = Image.fromarray(tifffile.imread(folder / "piece.tif")[128:384, 128:384])
        enlarged = np.asarray(middle.resize((1024, 1024), Image.Resampling.BICUBIC))
        pieces.append(np.clip(enlarged + rng.normal(0, 3, (1024, 1024, 1)), 0, 255).astype(np.uint8))
    tissue = np.vstack([np.hstack(pieces[row : row + 13]) for row in range(0, 169, 13)])
    image = np.pad(tissue, [(2560, 2560), (2560, 2560), (0, 0)], constant_values=242)
    return [
        write_slide(folder / "synthetic_stored_20x.tif", image, 0.25, 512, (1, 2, 4, 8, 16, 32)),
        write_slide(folder / "synthetic_only_40x.svs", image, 0.25, 240, (1, 4, 16), aperio=True),
    ]
