"""What should worry the reader of a table."""

from collections.abc import Iterator

import pandas as pd

from slidebag.targets.base import Target

MOSTLY_CENTERS = 0.7  # the first metric of the centre alone
MANY_UNFAMILIAR = 0.2  # twice what ordinary slides reach


def concerns(rows: pd.DataFrame, target: Target) -> Iterator[str]:
    def where(column: str, least: float) -> tuple[pd.Series, str]:
        found = rows.get(column, pd.Series()).loc[lambda values: values >= least]
        return found, f"{len(found)} of {len(rows)} rows"

    alone, _ = where(f"{target.metrics[0]}_center_alone", MOSTLY_CENTERS)
    if len(alone):
        yield f"The centre alone reaches {target.heading} {alone.max():.2f}, so a model may lean on it."
    for column, fault in ("diverged", "diverged"), ("one_class_runs", "predict one class for every slide"):
        runs, share = where(column, 1)
        if len(runs):
            yield f"In {share}, some runs {fault}."
    far, share = where("unfamiliar", MANY_UNFAMILIAR)
    if len(far):
        yield f"In {share}, up to {far.max():.0%} of the test slides are unlike the training slides."
