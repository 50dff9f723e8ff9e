"""Other readers' CPU-seconds for the same tiles, run in their own environment. They are spared any resizing."""

import sys
import time

import fastslide
import numpy as np
import tiffslide

path, coords, footprint = sys.argv[1], np.load(sys.argv[2]).tolist(), int(sys.argv[3])


def stored_level(slide):
    level = max(number for number, factor in enumerate(slide.level_downsamples) if factor <= footprint / 256 * 1.01)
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


for name, read in {"fastslide": with_fastslide, "tiffslide": with_tiffslide}.items():
    times = []
    for _ in range(2):
        start = time.process_time()
        read()
        times.append(time.process_time() - start)
    print(name, min(times))
