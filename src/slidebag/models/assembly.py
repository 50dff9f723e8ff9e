"""From a run's spec to its model, and to and from the one file that holds its result."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from slidebag.devices import spare_bytes
from slidebag.files import load_about, load_arrays, save_arrays
from slidebag.ibmil.intervention import intervene
from slidebag.mil.contract import BagModel
from slidebag.mil.registry import build_aggregator
from slidebag.mil.training import History, learned, restore
from slidebag.plan.specs import Features, Run
from slidebag.vib.gate import Gated

if TYPE_CHECKING:
    from slidebag.features.encoder import Encoder

CPU_ACTIVATION_BYTES = 1300 << 20


@dataclass(frozen=True)
class Assembler:
    """Reads a model's parts from the store, or from the files of an exported model that stand in for them."""

    device: torch.device
    exported: dict[Path, Path] | None = None

    def locate(self, path: Path) -> Path:
        return self.exported[path] if self.exported else path

    def encoder(self, features: Features) -> "Encoder":
        """Not yet optimised, so that blocks can still be unfrozen."""
        from slidebag.features.encoder import Encoder  # timm takes seconds to import, and most jobs do without it

        assert features.weights and features.precision
        tuned = load_arrays(self.locate(features.tuned.path), "model.encoder.network.") if features.tuned else None
        return Encoder.load(self.locate(features.weights.path), features.precision, tuned)

    def fresh(self, run: Run, width: int) -> BagModel:
        """The untrained model. Runs with one seed start from the same aggregator, which pairs them in comparisons."""
        torch.manual_seed(run.seed)
        aggregator = build_aggregator(run.head, width, run.classes)
        if run.dictionary:
            intervene(aggregator, torch.from_numpy(load_arrays(self.locate(run.dictionary.path))["entries"]))
        aggregator.to(self.device)
        if run.gate:
            return Gated(aggregator, width, run.gate).to(self.device)
        if run.tuning:
            from slidebag.vib.end_to_end import EndToEnd

            encoder = self.encoder(run.features).unfreeze(run.tuning.trainable_blocks).optimized(self.device)
            return EndToEnd(encoder, aggregator, run.tuning.backbone_lr, activation_budget(self.device))
        return aggregator

    def trained(self, run: Run) -> BagModel:
        path = self.locate(run.path)
        model = self.fresh(run, load_about(path)["width"])
        restore(model, {name: torch.from_numpy(value) for name, value in load_arrays(path, "model.").items()})
        return model.eval()

    def selector(self, run: Run) -> Gated | None:
        """The stage-1 model that chooses a stage-2 run's tiles."""
        model = self.trained(run.tuning.selector) if run.tuning and run.tuning.selector else None
        return model if isinstance(model, Gated) else None


def activation_budget(device: torch.device) -> int:
    return spare_bytes(device) if device.type == "cuda" else min(spare_bytes(device), CPU_ACTIVATION_BYTES)


def save_run(run: Run, model: BagModel, history: History, embeddings: np.ndarray | None, **about: Any) -> None:
    """`embeddings` are the training slides' bag features, from which IBMIL builds its dictionary."""
    arrays = {f"model.{name}": value.numpy() for name, value in learned(model).items()}
    if embeddings is not None:
        arrays["embeddings"] = embeddings
    save_arrays(run.path, arrays, asdict(history) | about | {"spec": run.model_dump(mode="json", exclude_none=True)})
