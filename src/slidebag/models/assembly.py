"""From a run's spec to its model, and to and from the one file that holds its result."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from slidebag.aggregators.base import AGGREGATORS, Aggregator
from slidebag.errors import SlidebagError
from slidebag.features.weights import Arrays, load_weights, with_tuned
from slidebag.files import content_hash, load_about, load_arrays, save_arrays
from slidebag.methods.base import method_of
from slidebag.methods.vib.gate import Gated
from slidebag.mil.contract import BagModel, Network
from slidebag.mil.training import History, learned, restore
from slidebag.records import digest
from slidebag.store.specs import Choice, Features, Precision, Run
from slidebag.targets.base import TARGETS

if TYPE_CHECKING:
    from slidebag.features.encoder import TileEncoder
    from slidebag.features.extraction import Feed
    from slidebag.features.family import Family


def build_network(aggregator: Aggregator, features: int, target: Choice) -> Network:
    network = aggregator.build(features, target.options["outputs"])
    if not isinstance(network, Network):
        raise SlidebagError(f"The aggregator '{aggregator.name}' must build a subclass of slidebag.Network.")
    network.objective = TARGETS[target.name].objective(target.options)
    network.needs_coords = aggregator.needs_coords
    return network


@dataclass(frozen=True)
class Assembler:
    """Reads a model's parts from the store, or from the files of an exported model that stand in for them."""

    device: torch.device
    exported: dict[Path, Path] | None = None
    mixed: Precision = "mixed"  # what stands in for that precision
    _weights: dict[str, tuple[Arrays, dict[str, Any]]] = field(default_factory=dict)  # each is loaded once
    _tuned_hashes: dict[str, str] = field(default_factory=dict)
    _families: dict[tuple[str, ...], Family] = field(default_factory=dict)

    def locate(self, path: Path) -> Path:
        return self.exported[path] if self.exported else path

    def weights_hash(self, features: Features) -> str:
        """Of all the weights that decide these features. It reads the tensors only if they are fine-tuned."""
        assert features.weights
        own = load_about(self.locate(features.weights.path))["sha256"]
        if run := features.tuned:  # adapters count as they are stored, since merging them rounds differently by machine
            if run.key not in self._tuned_hashes:
                self._tuned_hashes[run.key] = content_hash(self._pretrained(features)[0] | self._tuned(run))
            own = self._tuned_hashes[run.key]
        if features.normalizer:
            return digest([own, load_about(self.locate(features.normalizer.path))["checksum"]])
        return own

    def encoder(self, features: Features) -> TileEncoder:
        """Not yet optimised, so that blocks can still be unfrozen."""
        from slidebag.features.encoder import TileEncoder  # timm takes seconds to import, and most jobs do without it

        assert features.precision
        arrays, about = self._pretrained(features)
        if run := features.tuned:
            arrays = with_tuned(arrays, self._tuned(run), self.locate(run.path))
        return TileEncoder(arrays, about, self.mixed if features.precision == "mixed" else features.precision)

    def feeds(self, specs: Iterable[Features]) -> list[Feed]:
        """For one pass. Features that differ in nothing but their fine-tuning come from one family."""
        from slidebag.features.extraction import Feed
        from slidebag.features.family import Family

        groups = defaultdict(list)
        for spec in specs:  # int8 is calibrated for each encoder by itself
            groups[spec.key if spec.precision == "int8" else spec.but(tuned=None).key].append(spec)
        feeds = []
        for group in groups.values():
            if (members := tuple(spec.encoder.key for spec in group)) not in self._families:
                device = torch.device("cpu") if group[0].precision == "int8" else self.device
                self._families[members] = Family(list(map(self.encoder, group)), device)
            feeds.append(Feed(self._families[members], group, list(map(self.weights_hash, group))))
        return feeds

    def _pretrained(self, features: Features) -> tuple[Arrays, dict[str, Any]]:
        assert features.weights
        if features.weights.key not in self._weights:
            self._weights[features.weights.key] = load_weights(self.locate(features.weights.path))
        return self._weights[features.weights.key]

    def _tuned(self, run: Run) -> Arrays:
        return load_arrays(self.locate(run.path), "model.encoder.network.")

    def fresh(self, run: Run, width: int) -> BagModel:
        """The untrained model. Runs with one seed start from the same aggregator, which pairs them in comparisons."""
        torch.manual_seed(run.seed)
        network = build_network(AGGREGATORS.chosen(run.aggregator), width, run.target)
        model = method_of(run).assemble(run, network, width, self)
        for parameter in network.classifier.linear.parameters() if network.objective.starts_at_zero else ():
            torch.nn.init.zeros_(parameter)
        return model.to(self.device)

    def trained(self, run: Run) -> BagModel:
        path = self.locate(run.path)
        model = self.fresh(run, load_about(path)["width"])
        arrays = load_arrays(path, "model.aggregator." if run.tile_tuning else "model.")
        restore(model, {name: torch.from_numpy(value) for name, value in arrays.items()})
        return model.eval()

    def selector(self, run: Run) -> Gated | None:
        """The stage-1 model that chooses a stage-2 run's tiles."""
        return self.gated(run.tuning.selector) if run.tuning and run.tuning.selector else None

    def gated(self, stage1: Run) -> Gated:
        model = self.trained(stage1)
        assert isinstance(model, Gated)
        return model


def save_run(run: Run, model: BagModel, history: History, embeddings: np.ndarray | None, **about: Any) -> None:
    """`embeddings` are the training slides' bag features, from which IBMIL builds its dictionary."""
    arrays = {f"model.{name}": value.numpy() for name, value in learned(model).items()}
    if embeddings is not None:
        arrays["embeddings"] = embeddings
    save_arrays(run.path, arrays, asdict(history) | about | {"spec": run.model_dump(mode="json", exclude_none=True)})
