import csv
from pathlib import Path
from typing import Any

from slidebag.commands.inputs import named_slides
from slidebag.devices import lease
from slidebag.errors import SlidebagError
from slidebag.files import atomic, spreadsheet_text, write_csv, write_json
from slidebag.models.predictor import Model, SlidePrediction
from slidebag.plan.slide_files import FEATURE_SUFFIXES, SLIDE_SUFFIXES
from slidebag.progress import Advance, for_each
from slidebag.report.heatmaps import geojson, heatmap, top_tiles
from slidebag.slides.slide import open_slide


def predict_slides(folder: Path, given: list[Path], out: Path, mpp: float | None, gpu: bool) -> None:
    """Every slide gets a row, with the reason if it failed. The table is saved after each, so nothing is lost."""
    with lease(gpu=gpu) as device:
        model, table = Model(folder, device), out / "predictions.csv"
        slides = named_slides(given, SLIDE_SUFFIXES if model.tiling else FEATURE_SUFFIXES)
        chances = [f"p_{name}" for name in model.classes]
        columns = ["slide_id", "prediction", *chances, "tiles", "dropped_tiles", "error", "model", "note"]
        shared = {"model": model.name, "note": " ".join(model.about.notes)}
        rows = _earlier_rows(table, model.name)

        def work(name: str, _: Advance) -> None:
            row: dict[str, Any] = {"slide_id": name} | shared
            try:
                found = model.predict(slides[name], mpp)
                row |= {"prediction": found.label, "tiles": len(found.scores), "dropped_tiles": found.dropped_tiles}
                row |= dict(zip(chances, found.probabilities.values(), strict=True))
                _save_pictures(model, found, slides[name], mpp, out, name)
                print(f"{name}: {found.label} ({found.probabilities[found.label]:.3f})")
            except SlidebagError as error:
                row["error"] = str(error)
            rows[spreadsheet_text(name)] = row
            write_csv(table, [columns, *([each.get(column, "") for column in columns] for each in rows.values())])
            if "error" in row:
                raise SlidebagError(row["error"])

        for_each(list(slides), "Slides", work)


def _earlier_rows(table: Path, model: str) -> dict[str, dict[str, Any]]:
    """Batches of slides can share a folder, but models cannot: their pictures would replace each other's."""
    if not table.exists():
        return {}
    rows = list(csv.DictReader(table.read_text("utf-8-sig", errors="replace").splitlines()))
    if any(row.get("model") != model for row in rows):
        raise SlidebagError(f"{table} holds another model's predictions. Use another --out, or delete that file.")
    return {row["slide_id"]: row for row in rows}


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
