from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from slidebag.devices import release_freed_memory, spare_bytes
from slidebag.errors import SlidebagError
from slidebag.features.encoder import TileEncoder
from slidebag.methods.base import Parts
from slidebag.mil.contract import Aggregate, BagModel, Network
from slidebag.store.specs import Run, TileTuning, Tuning
from slidebag.transforms.augmentations.batched import UNIFORMS, vib_augment
from slidebag.transforms.base import AUGMENTATIONS

RELEASE_EVERY = 8  # chunks
CPU_ACTIVATION_BYTES = 1300 << 20


def activation_budget(device: torch.device) -> int:
    return spare_bytes(device) if device.type == "cuda" else min(spare_bytes(device), CPU_ACTIVATION_BYTES)


class EndToEnd(BagModel):
    """Stage 2 of Li et al. (CVPR 2023): an encoder and a fresh aggregator, trained together on a slide's K tiles.

        (K, H, W, 3) uint8 tiles -> augmentation -> encoder -> (K, D) -> aggregator

    The tiles are encoded in chunks. As many chunks as fit in `budget` bytes keep their activations; the others keep
    only their pixels and random numbers, and are encoded again during the backward pass. Tiles do not interact inside
    the encoder, whose batch norms are frozen, so the gradient is the whole bag's and memory does not depend on K.
    """

    def __init__(
        self,
        encoder: TileEncoder,
        aggregator: Network,
        backbone_lr: float,
        budget: int,
        augment: Callable[[Tensor, Tensor], Tensor] = vib_augment,
        gate: nn.Module | None = None,
    ) -> None:
        """With stage 1's `gate`, the aggregator sees features scaled by their keep probability, as it did there."""
        super().__init__()
        self.encoder, self.aggregator, self.augment, self.gate = encoder, aggregator, augment, gate
        self.backbone_lr, self.budget = backbone_lr, budget
        self._tile_bytes: dict[int, int] = {}

    def parameter_groups(self) -> list[dict]:
        tuned = [parameter for parameter in self.encoder.parameters() if parameter.requires_grad]
        return [{"params": tuned, "lr": self.backbone_lr}, {"params": list(self.aggregator.parameters())}]

    def forward(self, bag: Tensor, label: Tensor | None = None, **coords: Tensor) -> Aggregate:
        coords = {name: value.to(self.encoder.device) for name, value in coords.items()}
        size = self.encoder.batch_size(bag.shape[1])
        if not self.training:
            return self.aggregator(torch.cat([self._encode(tiles, None) for tiles in bag.split(size)]), label, **coords)
        fitting = self.budget // self._activation_bytes(bag[:2])
        size = max(1, min(2 * size, fitting))
        uniforms, features = torch.rand(len(bag), UNIFORMS), []
        for start in range(0, len(bag), size):
            chunk = bag[start : start + size], uniforms[start : start + size]
            # The last chunks are the ones kept: the backward pass reaches and frees them first.
            if len(bag) - start <= fitting:
                features.append(self._encode(*chunk))
            else:
                features.append(checkpoint(self._encode, *chunk, use_reentrant=False, preserve_rng_state=False))
                if len(features) % RELEASE_EVERY == 0:  # or the heap would fragment, and grow with K after all
                    release_freed_memory()
                    features[-1].register_hook(lambda _: release_freed_memory())
        return self.aggregator(torch.cat(features), label, **coords)

    def _encode(self, tiles: Tensor, uniforms: Tensor | None) -> Tensor:
        images = tiles.to(self.encoder.device, non_blocking=True).permute(0, 3, 1, 2)
        features = self.encoder(images if uniforms is None else self.augment(images, uniforms.to(images.device)))
        return features if self.gate is None else features * self.gate(features).sigmoid()[:, None]

    def _activation_bytes(self, tiles: Tensor) -> int:
        """What autograd saves for one more tile, measured once as the difference between two tiles and one."""
        side = tiles.shape[1]
        if side not in self._tile_bytes:
            one, two = (self._saved_bytes(tiles[:1].expand(count, -1, -1, -1)) for count in (1, 2))
            self._tile_bytes[side] = max(1, two - one)
        return self._tile_bytes[side]

    def _saved_bytes(self, tiles: Tensor) -> int:
        saved: list[Tensor] = []  # held here, so that no address is used twice
        with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor.detach()), lambda _: tiles):
            if not self._encode(tiles, None).requires_grad:
                raise SlidebagError(
                    f"The features of '{self.encoder.about['name']}' do not depend on its trainable blocks, so tuning "
                    "would change nothing. Raise `trainable_blocks`, or correct the encoder's `blocks`."
                )
        storages = {id(storage): storage for storage in (tensor.untyped_storage() for tensor in saved)}
        return sum(storage.nbytes() for storage in storages.values())


def tuning_model(
    run: Run, tuning: Tuning | TileTuning, aggregator: Network, parts: Parts, gate: nn.Module | None = None
) -> EndToEnd:
    encoder = parts.encoder(run.features).unfreeze(tuning.trainable_blocks, tuning.lora_rank).optimized(parts.device)
    augment = AUGMENTATIONS.chosen(tuning.augment).apply if tuning.augment else vib_augment
    return EndToEnd(encoder, aggregator, tuning.backbone_lr, activation_budget(parts.device), augment, gate)
