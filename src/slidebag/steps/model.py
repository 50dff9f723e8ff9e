from slidebag.graph.outputs import ModelTask
from slidebag.models.export import export_model
from slidebag.store.paths import MODELS


def make_model(task: ModelTask) -> None:
    export_model(task, MODELS / task.name)
