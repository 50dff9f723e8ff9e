from pathlib import Path
from typing import Any

from slidebag.commands.inputs import named_slides
from slidebag.commands.prediction_table import PredictionTable
from slidebag.devices import lease
from slidebag.errors import SlidebagError
from slidebag.files import atomic, write_json
from slidebag.models.predictor import Model, SlidePrediction
from slidebag.naming.slide_files import FEATURE_SUFFIXES, SLIDE_SUFFIXES
from slidebag.plugins import blaming_plugins
from slidebag.progress import Advance, failure, for_each
from slidebag.report.heatmaps import geojson, heatmap, top_tiles
from slidebag.slides.slide import open_slide
from slidebag.store.fingerprints import slide_fingerprint

ANSWERS = {True: "yes", False: "no", None: "unknown"}


def predict_slides(
    folder: Path, given: list[Path], out: Path, mpp: float | None, gpu: bool, plugins: list[Path]
) -> None:
    """Every slide gets a row, with the reason if it failed. The table is saved after each, so nothing is lost."""
    with lease(gpu=gpu) as device:
        model = Model(folder, device, plugins)
        slides = named_slides(given, SLIDE_SUFFIXES if model.tiling else FEATURE_SUFFIXES)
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
                _save_pictures(model, found, slides[name], mpp, out, name)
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


def _save_pictures(model: Model, found: SlidePrediction, path: Path, mpp: float | None, out: Path, name: str) -> None:
    if not (found.grid and model.tiling):
        return
    with open_slide(path, mpp) as slide:
        pictures = {
            "heatmap": heatmap(slide, found.grid.coords, found.grid.footprint, found.scores),
            "top_tiles": top_tiles(slide, model.tiling, found.grid.coords, found.scores),
        }
        write_json(out / f"{name}.geojson", geojson(found.grid, found.scores, slide.offset), sort_keys=False)
    for kind, picture in pictures.items():
        with atomic(out / f"{name}.{kind}.png") as temporary:
            picture.save(temporary, compress_level=1)
