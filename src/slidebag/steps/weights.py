from pathlib import Path

from slidebag.errors import SlidebagError
from slidebag.features.weights import fetch_weights
from slidebag.files import save_arrays, write_text
from slidebag.models.contracts import check_encoder_of
from slidebag.steps.lineage import current
from slidebag.store.locations import location
from slidebag.store.tasks import WeightsTask


def store_weights(task: WeightsTask) -> None:
    """A hub name is pinned to its content at the first download, so one key never stands for two sets of weights."""
    spec = task.weights
    if current(spec.path):
        return
    check_encoder_of(spec)
    arrays, about = fetch_weights(spec, Path(location(spec.checkpoint).path) if spec.checkpoint else None)
    pin = spec.path.with_suffix(".sha256")
    if pin.exists() and pin.read_text() != about["sha256"]:
        raise SlidebagError(
            f"The weights of '{spec.name}' are not the ones that {pin} records for this project's features. "
            "Name the file that you mean with `weights:` in the experiment; its features are then kept apart."
        )
    write_text(pin, about["sha256"])
    save_arrays(spec.path, arrays, about)
