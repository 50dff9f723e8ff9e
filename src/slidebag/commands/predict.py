from pathlib import Path
from typing import Any

import pandas as pd

from slidebag.commands.inputs import named_slides
from slidebag.devices import lease
from slidebag.errors import SlidebagError
from slidebag.files import atomic, spreadsheet_text, write_json, write_text
from slidebag.models.predictor import Model, SlidePrediction
from slidebag.plan.samples import FEATURE_SUFFIXES, SLIDE_SUFFIXES
from slidebag.progress import Advance, for_each
from slidebag.report.heatmaps import geojson, heatmap, top_tiles
from slidebag.slides.slide import open_slide


def predict_slides(folder: Path, given: list[Path], out: Path, mpp: float | None, gpu: bool) -> None:
    """Every slide gets a row, with the reason if it failed. The table is saved after each, so nothing is lost."""
    with lease(gpu=gpu) as device:
        model = Model(folder, device)
        slides = named_slides(given, SLIDE_SUFFIXES if model.tiling else FEATURE_SUFFIXES)
        chances = [f"p_{name}" for name in model.classes]
        columns = ["slide_id", "prediction", *chances, "tiles", "dropped_tiles", "error", "note"]
        rows: list[dict[str, Any]] = []

        def work(name: str, _: Advance) -> None:
            row: dict[str, Any] = {"slide_id": name, "note": " ".join(model.about.notes)}
            try:
                found = model.predict(slides[name], mpp)
                row |= {"prediction": found.label, "tiles": len(found.scores), "dropped_tiles": found.dropped_tiles}
                row |= dict(zip(chances, found.probabilities.values(), strict=True))
                _save_pictures(model, found, slides[name], mpp, out, name)
                print(f"{name}: {found.label} ({found.probabilities[found.label]:.3f})")
            except SlidebagError as error:
                row["error"] = str(error)
                raise
            finally:
                rows.append(row)
                table = pd.DataFrame(rows, columns=columns, dtype=object).map(spreadsheet_text, na_action="ignore")
                write_text(out / "predictions.csv", table.to_csv(index=False, lineterminator="\n"))

        for_each(list(slides), "Slides", work)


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
