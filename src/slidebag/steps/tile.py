import logging
from pathlib import Path

from slidebag.concurrency import Allocation, allocated_cores, read_ahead
from slidebag.features import hdf5
from slidebag.progress import failure
from slidebag.slides.grid import Grid, lay_tiles
from slidebag.slides.slide import Slide, open_slide
from slidebag.steps.lineage import description
from slidebag.store.locations import location, verified_path
from slidebag.store.manifests import read_manifest
from slidebag.store.specs import Tiling
from slidebag.store.tasks import TileTask

log = logging.getLogger(__name__)


def tile(task: TileTask, allocation: Allocation) -> None:
    """A bad slide does not fail this job: the others must still be encoded, and it is that job which names it."""

    def attempt(key: str) -> None:
        try:
            with open_located(key) as slide:
                log.info("%s: %d tiles", slide.path, len(tiles_of(key, slide, task.tiling).coords))
        except Exception as error:
            log.warning("%s", failure(location(key).path, error))

    pending = [key for key in read_manifest(task.slides) if not stored_tiles(key, task.tiling)]
    list(read_ahead(attempt, pending, min(allocation.threads, allocated_cores())))


def open_located(key: str) -> Slide:
    return open_slide(verified_path(key), location(key).mpp)


def stored_tiles(key: str, tiling: Tiling) -> Grid | None:
    about = description(tiling.path(key))
    return hdf5.read_grid(tiling.path(key)) if about and about.get("version", 1) == TileTask.VERSION else None


def tiles_of(key: str, slide: Slide, tiling: Tiling) -> Grid:
    if grid := stored_tiles(key, tiling):
        return grid
    path, found = tiling.path(key), location(key)
    picture = tiling.mask_path(key, found.id)
    grid = lay_tiles(slide, tiling, Path(found.tissue) if found.tissue else None, picture)
    about = {"slide": slide.path.name, "mpp": slide.mpp, "offset": slide.offset, "mask": str(picture)}
    with hdf5.writing(path, about | {"version": TileTask.VERSION}) as file:
        hdf5.put_grid(file, grid)
    return grid
