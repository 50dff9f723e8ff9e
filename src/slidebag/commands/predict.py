from pathlib import Path
from typing import Any

from slidebag.commands.inputs import named_slides
from slidebag.commands.prediction_table import PredictionTable
from slidebag.devices import lease
from slidebag.errors import SlidebagError, listing
from slidebag.features.importing import attributes_of
from slidebag.features.placing import foreign_grid
from slidebag.files import atomic, write_json
from slidebag.graph.resources import gpu_present
from slidebag.models.predictor import Model, SlidePrediction
from slidebag.naming.slide_files import FEATURE_SUFFIXES, SLIDE_SUFFIXES, files_under, is_feature_file
from slidebag.plugins import blaming_plugins
from slidebag.progress import Advance, failure, for_each
from slidebag.report.heatmaps import geojson, heatmap, top_tiles
from slidebag.slides.slide import open_slide
from slidebag.store.fingerprints import slide_fingerprint

ANSWERS = {True: "yes", False: "no", None: "unknown"}


def predict_slides(
    folder: Path, given: list[Path], out: Path, behind: Path | None, mpp: float | None, gpu: bool, plugins: list[Path]
) -> None:
    """Every slide gets a row, with the reason if it failed. The table is saved after each, so nothing is lost.

    `behind` is the folder of the slides that feature files were made from.
    """
    with lease(None, gpu and gpu_present()) as device:
        model = Model(folder, device, plugins)
        slides = _inputs(model, given)
        pictured = {name: path for name, path in slides.items() if not is_feature_file(path)}
        if behind:
            pictured = named_slides([behind]) | pictured
            if absent := [name for name in slides if name not in pictured]:
                raise SlidebagError(f"{behind} has no slide for {listing(absent)}. Add them, or leave out --slides.")
        chances = [f"p_{name}" for name in model.classes]
        columns = ["slide_id", "prediction", *chances, "tiles", "dropped_tiles", "error", "model", "note"]
        table = PredictionTable(out / "predictions.csv", model.name, [*columns, "training_slide", "fingerprint"])
        shared = {"note": " ".join(model.about.notes)}

        def work(name: str, _: Advance) -> None:
            earlier = table.earlier(name)
            try:
                with blaming_plugins():
                    found, content = model.predict(slides[name], mpp), f"sha:{slide_fingerprint(slides[name])}"
                row: dict[str, Any] = dict(zip(chances, found.probabilities.values(), strict=True))
                if earlier.get("prediction") and not _same_slide(earlier, content, row):
                    raise SlidebagError(
                        f"{slides[name]} is not the slide '{name}' that {table.path} already has. Rename it, use "
                        "another --out, or delete that row."
                    )
                if name in pictured:
                    _save_pictures(found, slides[name], pictured[name], mpp, out / name)
            except Exception as error:
                cause = failure(slides[name], error)
                if not earlier.get("prediction"):
                    table.put(name, shared | {"error": cause})
                raise SlidebagError(cause) from error
            row |= {"prediction": found.label, "tiles": len(found.scores), "dropped_tiles": found.dropped_tiles}
            table.put(name, shared | row | {"training_slide": ANSWERS[found.training_slide], "fingerprint": content})
            seen = "; the model saw this slide in training, so this is no test of it" if found.training_slide else ""
            print(f"{name}: {found.label} ({found.probabilities[found.label]:.3f}){seen}")

        for_each(list(slides), "Slides", work)


def _same_slide(earlier: dict[str, str], content: str, chances: dict[str, float]) -> bool:
    """A row without a fingerprint can only be known by its probabilities."""
    if earlier.get("fingerprint"):
        return earlier["fingerprint"] == content
    try:
        return all(abs(float(earlier[column]) - chance) < 1e-4 for column, chance in chances.items())
    except (KeyError, ValueError):
        return False


def _save_pictures(found: SlidePrediction, source: Path, slide_path: Path, mpp: float | None, stem: Path) -> None:
    with open_slide(slide_path, mpp) as slide:
        if not (grid := found.grid or foreign_grid(source, slide)):
            print(f"{source} has no coordinates, so it gets no heatmap.")
            return
        made_from = attributes_of(source).get("fingerprint") if found.grid and source != slide_path else None
        if made_from and not made_from.startswith(slide_fingerprint(slide_path)):
            raise SlidebagError(f"{source} was not made from {slide_path}. Give --slides the slides that were encoded.")
        pictures = {
            "heatmap": heatmap(slide, grid.coords, grid.footprint, found.scores),
            "top_tiles": top_tiles(slide, grid, found.scores),
        }
        write_json(Path(f"{stem}.geojson"), geojson(grid, found.scores, slide.offset), sort_keys=False)
    for kind, picture in pictures.items():
        with atomic(Path(f"{stem}.{kind}.png")) as temporary:
            picture.save(temporary, compress_level=1)


def _inputs(model: Model, given: list[Path]) -> dict[str, Path]:
    """A folder stands for its slides or, if it has none, for its feature files."""
    if not model.tiling:
        return named_slides(given, FEATURE_SUFFIXES)
    names = [file.name.lower() for path in given if path.is_dir() for file in files_under(path)]
    only_features = any(name.endswith(".h5") for name in names) and not any(
        name.endswith(SLIDE_SUFFIXES) for name in names
    )
    return named_slides(given, (".h5",) if only_features else SLIDE_SUFFIXES)
