"""Whether a model's tile scores find the outlined lesions."""

from pathlib import Path

import numpy as np
import shapely

from slidebag.evaluation.results import CellResult
from slidebag.evaluation.tile_scores import MARKED, for_class
from slidebag.graph.outputs import Truth
from slidebag.methods.base import METHODS
from slidebag.slides.annotations import read_lesions, touched
from slidebag.store.locations import location
from slidebag.targets.classification.metrics import binary_auc

COLUMNS = ("gate_auc", "attention_auc", "evidence_auc", "marked_share", "top_k_hit")


class Outlines:
    """Reads each slide's outline once, however many runs ask."""

    def __init__(self) -> None:
        self._shapes: dict[str, shapely.Geometry] = {}
        self._lesions: dict[tuple, np.ndarray] = {}

    def shape(self, slide: Truth, tiles: dict[str, np.ndarray]) -> shapely.Geometry:
        assert slide.annotation
        if slide.key not in self._shapes:
            left, top = tiles["offset"].tolist()
            self._shapes[slide.key] = read_lesions(Path(location(slide.annotation).path), (left, top), slide.class_name)
        return self._shapes[slide.key]

    def lesion_tiles(self, slide: Truth, tiles: dict[str, np.ndarray]) -> np.ndarray:
        key = slide.key, int(tiles["footprint"]), hash(tiles["coords"].tobytes())
        if key not in self._lesions:
            self._lesions[key] = touched(self.shape(slide, tiles), tiles["coords"], key[1])
        return self._lesions[key]


def localization(result: CellResult, outlines: Outlines) -> dict[str, float]:
    """Means over runs and outlined slides: each slide's tile-level AUCs, and whether its top K holds a lesion tile."""
    if not result.cell.placed or not any(slide.annotation for slide in result.slides):
        return {}
    values: dict[str, list[float]] = {column: [] for column in COLUMNS}
    # A cascade scores only its chosen tiles, as does stage 2's aggregator. Those cannot rank the whole slide.
    ranking = ["gate"] if METHODS[result.cell.method].sees_chosen_only else ["gate", "attention", "evidence"]
    ranking, negative = [] if result.cell.cascade else ranking, result.target.negative
    for run in result.runs:
        for number, tiles in result.tiles(run).items():
            slide = result.slides[number]
            if tiles and slide.label == negative:
                others = np.delete(tiles["evidence"], negative, axis=0)
                values["marked_share"].append((others > MARKED).any(axis=0).mean())
            if not (tiles and slide.annotation) or outlines.shape(slide, tiles).is_empty:
                continue
            lesion = outlines.lesion_tiles(slide, tiles)
            if "selected" in tiles:
                values["top_k_hit"].append(lesion[tiles["selected"]].any())
            own = tiles | {"evidence": for_class(tiles["evidence"], slide.label if result.target.has_classes else 0)}
            for kind in ranking:
                if kind in own and lesion.any() and not lesion.all():
                    values[f"{kind}_auc"].append(binary_auc(lesion, own[kind])[0])
    return {column: float(np.mean(found)) if found else np.nan for column, found in values.items()}
