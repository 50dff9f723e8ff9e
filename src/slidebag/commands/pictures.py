"""What `predict` draws of each slide."""

from pathlib import Path

from slidebag.errors import SlidebagError
from slidebag.features.importing import attributes_of
from slidebag.features.placing import foreign_grid
from slidebag.files import atomic, write_json
from slidebag.models.prediction import SlidePrediction
from slidebag.report.evidence import DPI, evidence_map, known_mpp, top_tiles
from slidebag.report.heatmaps import geojson, heatmap
from slidebag.report.style import rendered
from slidebag.slides.overview import read_overview
from slidebag.slides.slide import open_slide
from slidebag.store.fingerprints import slide_fingerprint

SIDE = 2048  # the least length of a heatmap, unless the slide is smaller


def save_pictures(
    found: SlidePrediction, number: int, source: Path, slide_path: Path, mpp: float | None, stem: Path
) -> None:
    """Of the bag's slide with this `number`. `source` is that slide, or a file of its features."""
    own = found.grids[number] if found.grids else None
    scores, evidence = (found.by_slide(values)[number] for values in (found.scores, found.evidence))
    title = f"{stem.name}: {found.words}" + (", unlike the training slides" if found.unfamiliar else "")
    with open_slide(slide_path, mpp) as slide:
        if not (grid := own or foreign_grid(source, slide)):
            print(f"{source} has no coordinates, so it gets no heatmap.")
            return
        made_from = attributes_of(source).get("fingerprint") if own and source != slide_path else None
        if made_from and not made_from.startswith(slide_fingerprint(slide_path)):
            raise SlidebagError(f"{source} was not made from {slide_path}. Give --slides the slides that were encoded.")
        overview = read_overview(slide, max(slide.dimensions) / SIDE)
        figure = evidence_map(overview, grid.coords, grid.footprint, evidence, known_mpp(slide), title, found.meaning)
        pictures = {
            "evidence": rendered(figure, DPI),
            "heatmap": heatmap(overview, grid.coords, grid.footprint, scores),
            "top_tiles": top_tiles(slide, grid, evidence, f"{stem.name}: {found.meaning}"),
        }
        write_json(Path(f"{stem}.geojson"), geojson(grid, scores, evidence, slide.offset), sort_keys=False)
    for kind, picture in pictures.items():
        with atomic(Path(f"{stem}.{kind}.png")) as temporary:
            picture.save(temporary, compress_level=1)
