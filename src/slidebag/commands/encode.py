import errno
from pathlib import Path
from typing import Any

import h5py

from slidebag.commands.inputs import named_slides
from slidebag.devices import lease
from slidebag.errors import SlidebagError
from slidebag.features.extraction import Pass
from slidebag.features.hdf5 import has_tiles
from slidebag.graph.resources import gpu_present
from slidebag.models.slide_encoder import SlideEncoder
from slidebag.plugins import blaming_plugins
from slidebag.progress import Advance, for_each
from slidebag.records import digest
from slidebag.slides.grid import lay_tiles
from slidebag.slides.outliers import outliers
from slidebag.slides.slide import open_slide
from slidebag.store.fingerprints import slide_fingerprint

FOREIGN = "was made by another tool or with other settings"


def encode_slides(
    given: list[Path],
    out: Path,
    tiles: dict[str, Any],
    settings: dict[str, Any],
    mpp: float | None,
    overwrite: bool,
    gpu: bool,
    plugins: list[Path],
) -> None:
    """Files that are already there, for the same slide, tiles, settings and weights, are left alone."""
    slides = named_slides(given)
    loaded = SlideEncoder(settings, tiles, plugins)
    spec, tiling, encoder = loaded.spec, loaded.tiling, loaded.network
    with lease(None, gpu and spec.precision != "int8" and gpu_present()) as device:
        loaded.to(device)
        recipe = digest([spec.key, encoder.about["sha256"]])

        def work(name: str, advance: Advance) -> None:
            target = out / f"{name}.h5"
            with open_slide(slides[name], mpp) as slide:
                content = slide_fingerprint(slide.path)
                key, found = f"{recipe}-{content}-{mpp}", _key_of(target)
                if found and not overwrite and not found.startswith(f"{recipe}-{content}-"):
                    cause = "is of another slide with this name" if found.startswith(recipe) else FOREIGN
                    raise SlidebagError(f"{target} {cause}. Use another --out, or --overwrite.")
                if found == key and has_tiles(target, lay_tiles(slide, tiling)):
                    print(f"{target}: up to date")
                    return
                grid = lay_tiles(slide, tiling, picture=out / "masks" / f"{name}.jpg")
                dropped = Pass(slide, grid, [loaded.feed], content).to_files({spec.key: target}, key, advance)
            lost = f", and {dropped} dropped as undecodable" if dropped else ""
            doubts = "".join(f"; {reason}" for reason in outliers({name: (grid, slide.mpp)}).values())
            print(f"{target}: {len(grid.coords) - dropped} tiles at {grid.mpp:.4g} µm/px{lost}{doubts}")

        for_each(list(slides), "Slides", blaming_plugins()(work))


def _key_of(path: Path) -> str | None:
    """None if there is nothing to lose."""
    try:
        with h5py.File(path, "r", locking=False) as file:
            return str(file.attrs.get("key") or "foreign")
    except OSError as error:
        if error.errno not in (None, errno.ENOENT):  # HDF5 gives no number for a file that is cut short
            raise
        return "foreign" if path.exists() and path.stat().st_size and not h5py.is_hdf5(path) else None
