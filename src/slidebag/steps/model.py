from pathlib import Path

from slidebag.models.export import export_model
from slidebag.plan.tasks import ModelOrder


def run(order: ModelOrder, outputs: list[Path]) -> None:
    export_model(order, outputs[0])
