"""From a run's spec to its model, and to and from the one file that holds its result."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from slidebag.aggregators.base import AGGREGATORS, Aggregator
from slidebag.errors import SlidebagError
from slidebag.features.weights import Arrays, load_weights
from slidebag.files import load_about, load_arrays, save_arrays
from slidebag.methods.base import method_of
from slidebag.methods.vib.gate import Gated
from slidebag.mil.contract import BagModel, Network
from slidebag.mil.training import History, learned, restore
from slidebag.records import digest
from slidebag.store.specs import Choice, Features, Run
from slidebag.targets.base import TARGETS

if TYPE_CHECKING:
    from slidebag.features.encoder import TileEncoder


def build_network(aggregator: Aggregator, features: int, target: Choice) -> Network:
    network = aggregator.build(features, target.options["outputs"])
    if not isinstance(network, Network):
        raise SlidebagError(f"The aggregator '{aggregator.name}' must build a subclass of slidebag.Network.")
    network.objective = TARGETS[target.name].objective(target.options["loss"])
    network.needs_coords = aggregator.needs_coords
    return network


@dataclass(frozen=True)
class Assembler:
    """Reads a model's parts from the store, or from the files of an exported model that stand in for them."""

    device: torch.device
    exported: dict[Path, Path] | None = None

    def locate(self, path: Path) -> Path:
        return self.exported[path] if self.exported else path

    def encoder_weights(self, features: Features) -> tuple[Arrays, dict[str, Any]]:
        assert features.weights
        tuned = load_arrays(self.locate(features.tuned.path), "model.encoder.network.") if features.tuned else None
        arrays, about = load_weights(self.locate(features.weights.path), tuned)
        if features.normalizer:  # its weights decide the features as much
            about["sha256"] = digest([about["sha256"], load_about(self.locate(features.normalizer.path))["checksum"]])
        return arrays, about

    def encoder(self, features: Features) -> "TileEncoder":
        """Not yet optimised, so that blocks can still be unfrozen."""
        from slidebag.features.encoder import TileEncoder  # timm takes seconds to import, and most jobs do without it

        assert features.precision
        return TileEncoder(*self.encoder_weights(features), features.precision)

    def fresh(self, run: Run, width: int) -> BagModel:
        """The untrained model. Runs with one seed start from the same aggregator, which pairs them in comparisons."""
        torch.manual_seed(run.seed)
        network = build_network(AGGREGATORS.chosen(run.aggregator), width, run.target)
        return method_of(run).assemble(run, network, width, self).to(self.device)

    def trained(self, run: Run) -> BagModel:
        path = self.locate(run.path)
        model = self.fresh(run, load_about(path)["width"])
        arrays = load_arrays(path, "model.aggregator." if run.tile_tuning else "model.")
        restore(model, {name: torch.from_numpy(value) for name, value in arrays.items()})
        return model.eval()

    def selector(self, run: Run) -> Gated | None:
        """The stage-1 model that chooses a stage-2 run's tiles."""
        model = self.trained(run.tuning.selector) if run.tuning and run.tuning.selector else None
        return model if isinstance(model, Gated) else None


def save_run(run: Run, model: BagModel, history: History, embeddings: np.ndarray | None, **about: Any) -> None:
    """`embeddings` are the training slides' bag features, from which IBMIL builds its dictionary."""
    arrays = {f"model.{name}": value.numpy() for name, value in learned(model).items()}
    if embeddings is not None:
        arrays["embeddings"] = embeddings
    save_arrays(run.path, arrays, asdict(history) | about | {"spec": run.model_dump(mode="json", exclude_none=True)})
