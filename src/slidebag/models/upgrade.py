"""Reading models of earlier formats."""

from statistics import fmean
from typing import Any

from slidebag.targets.rules import Rule


def earlier_rules(runs: list[dict[str, Any]]) -> list[Rule]:
    """The ensemble's and each run's, from what the runs' files say. Up to format 3, that was a threshold or none."""
    thresholds: list[Any] = [run.get("threshold") for run in runs]
    return [Rule(threshold=each) for each in [None if None in thresholds else fmean(thresholds), *thresholds]]


def upgraded(model: dict[str, Any]) -> dict[str, Any]:
    """In the model.json of formats 1 and 2, a run's `head` held the aggregator, all options and the loss."""
    if "classes" not in model:
        return model
    model = _with_runs_upgraded(model)
    options = {"classes": model.pop("classes"), "positive": model.pop("positive", -1)}
    return model | {"target": {"name": "classification", "options": options}}


def _with_runs_upgraded(value: Any) -> Any:
    if isinstance(value, list):
        return [_with_runs_upgraded(item) for item in value]
    if not isinstance(value, dict):
        return value
    value = {name: _with_runs_upgraded(item) for name, item in value.items()}
    return _run(value) if {"head", "training"} <= value.keys() else value


def _run(run: dict[str, Any]) -> dict[str, Any]:
    options = {name: value for name, value in run.pop("head").items() if value is not None}
    target = {"name": "classification", "options": {"outputs": run.pop("classes"), "loss": options.pop("loss")}}
    aggregator = {"name": options.pop("aggregator"), "options": options}
    signs = {
        "ibmil": run["dictionary"],
        "retrain": run["features"]["tuned"],
        "finetune": run["tuning"],
        "vib": run["gate"],
    }
    method = next((name for name, sign in signs.items() if sign), None)
    return run | {"target": target, "aggregator": aggregator, "method": method}
