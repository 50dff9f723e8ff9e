"""A row for each run and bag."""

from typing import Any

import pandas as pd

from slidebag.evaluation.familiarity import distance_cells
from slidebag.evaluation.results import CellResult
from slidebag.naming.spelling import slide_names


def prediction_rows(
    result: CellResult, identity: dict[str, Any], distances: dict[int, float], by_run: bool = True
) -> list[pd.DataFrame]:
    target, frames = result.target, []
    names = [slide_names(slide.id for slide in bag.slides) for bag in result.truth]
    far = pd.DataFrame([distance_cells(distances.get(bag)) for bag in range(len(names))]) if distances else None
    for run in result.runs:
        columns = identity | ({"fold": run.scored.fold, "seed": run.scored.seed} if by_run else {})
        columns |= {"slide_id": [names[bag] for bag in run.bags]}
        columns |= {"patient_id": [result.truth[bag].patient for bag in run.bags]}
        columns |= target.known(result.labels[run.bags]) | target.predicted(run.predictions, run.decided)
        columns |= {} if far is None else {name: far[name].to_numpy()[run.bags] for name in far}
        frames.append(pd.DataFrame(columns).sort_values("slide_id"))
    return frames
