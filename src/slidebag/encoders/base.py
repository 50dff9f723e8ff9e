"""What an encoder declares."""

from typing import TYPE_CHECKING, Any, ClassVar

from slidebag.components import Component, Registry
from slidebag.errors import SlidebagError
from slidebag.records import digest

if TYPE_CHECKING:
    from torch import Tensor, nn

Normalization = tuple[tuple[float, float, float], tuple[float, float, float]]  # mean and std, on a scale of 0 to 1
State = dict[str, Any]  # tensors by name


class NotDownloaded(SlidebagError):
    """The hub could not be reached, or refused."""


class Encoder(Component):
    """Turns tiles into features. `arguments` are the experiment's `encoder_args`.

    Its weights are fetched once and stored, so `build` must work offline.
    """

    normalization: ClassVar[Normalization] = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    input_size: ClassVar[int | None] = None  # None takes tiles at their own size
    memory_mb: ClassVar[int] = 500  # for its weights and a batch

    def build(self, arguments: dict[str, Any]) -> "nn.Module":
        """The network, whatever its weights."""
        raise NotImplementedError(f"{type(self).__name__} has no `build`")

    def pretrained(self, arguments: dict[str, Any]) -> State:
        """Its weights, unless the experiment names a file of them."""
        raise SlidebagError(f"'{self.name}' has no weights of its own. Name a checkpoint with `weights:` or --weights.")

    def own_keys(self, checkpoint: State, network: "nn.Module") -> State:
        """A checkpoint's tensors, under the network's names."""
        for wrapper in ("state_dict", "model"):
            if isinstance(checkpoint.get(wrapper), dict):
                checkpoint = checkpoint[wrapper]
        return {key.removeprefix("module."): value for key, value in checkpoint.items()}

    def resize(self, images: "Tensor", size: int) -> "Tensor":
        """Normalised (B, 3, H, W) images, at the network's input size."""
        from torch.nn.functional import interpolate

        return interpolate(images, size=(size, size), mode="bilinear", antialias=True)

    def pool(self, output: Any) -> "Tensor":
        """From what the network returns to (B, D)."""
        return output

    def blocks(self, network: "nn.Module") -> list[list["nn.Parameter"]]:
        """Its parameters from input to output, in the groups that `trainable_blocks` counts."""
        return [group for child in network.children() if (group := list(child.parameters()))]

    def resolved(self, arguments: dict[str, Any]) -> tuple["Encoder", dict[str, Any]]:
        """The encoder and the arguments that rebuild it offline."""
        return self, arguments

    def input_format(self, network: "nn.Module", arguments: dict[str, Any]) -> tuple[Normalization, int | None]:
        return self.normalization, self.input_size

    @classmethod
    def definition(cls) -> str | None:
        """What it adds to the key of its weights, so that editing it redoes its features."""
        return digest([cls.name, cls.version, cls.normalization, cls.input_size])

    @property
    def label(self) -> str:
        """What files call it."""
        return self.name


ENCODERS = Registry("encoder", Encoder, "slidebag.encoders", "slidebag.encoders")
