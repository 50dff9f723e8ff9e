import errno
from pathlib import Path
from typing import Any

import h5py

from slidebag.commands.inputs import named_slides
from slidebag.devices import lease
from slidebag.errors import SlidebagError
from slidebag.features.encoder import Encoder
from slidebag.features.extraction import extract
from slidebag.features.store import has_tiles
from slidebag.features.tiles import TileReader
from slidebag.features.weights import fetch_weights
from slidebag.plan.config import Settings, validated
from slidebag.plan.experiments import Experiment
from slidebag.plan.fingerprints import fingerprint, slide_fingerprint
from slidebag.plan.specs import Tiling, digest
from slidebag.progress import Advance, for_each
from slidebag.slides.grid import lay_tiles
from slidebag.slides.outliers import outliers
from slidebag.slides.slide import open_slide

FOREIGN = "was made by another tool or with other settings"


def encode_slides(
    given: list[Path],
    out: Path,
    tiles: dict[str, Any],
    settings: dict[str, Any],
    mpp: float | None,
    overwrite: bool,
    gpu: bool,
) -> None:
    """Files that are already there, for the same slide, tiles, settings and weights, are left alone."""
    slides = named_slides(given)
    experiment = Experiment("baseline", validated(Settings, settings, "options").stated)
    tiling = validated(Tiling, tiles, "options")
    spec = experiment.features(tiling, lambda path: fingerprint(path, whole=True))
    assert spec.weights and spec.precision
    with lease(gpu=gpu and spec.precision != "int8") as device:
        encoder = Encoder(*fetch_weights(spec.weights, experiment["weights"]), spec.precision).optimized(device)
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
                dropped = extract(TileReader(slide, grid, spec, device, content), encoder, target, key, advance)
            lost = f", and {dropped} dropped as undecodable" if dropped else ""
            doubts = "".join(f"; {reason}" for reason in outliers({name: (grid, slide.mpp)}).values())
            print(f"{target}: {len(grid.coords) - dropped} tiles at {grid.mpp:.4g} µm/px{lost}{doubts}")

        for_each(list(slides), "Slides", work)


def _key_of(path: Path) -> str | None:
    """None if there is nothing to lose."""
    try:
        with h5py.File(path, "r", locking=False) as file:
            return str(file.attrs.get("key") or "foreign")
    except OSError as error:
        if error.errno not in (None, errno.ENOENT):  # HDF5 gives no number for a file that is cut short
            raise
        return "foreign" if path.exists() and path.stat().st_size and not h5py.is_hdf5(path) else None
