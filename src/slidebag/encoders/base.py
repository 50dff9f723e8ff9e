"""What an encoder declares."""

from typing import TYPE_CHECKING, Any, ClassVar, Literal

from slidebag.components import Component, Registry
from slidebag.errors import SlidebagError
from slidebag.records import digest
from slidebag.store.specs import Pooling

if TYPE_CHECKING:
    from torch import Tensor, nn

Normalization = tuple[tuple[float, float, float], tuple[float, float, float]]  # mean and std, on a scale of 0 to 1
State = dict[str, Any]  # tensors by name


class Encoder(Component):
    """Turns tiles into features. `arguments` are the experiment's `encoder_args`.

    Its weights are fetched once and stored, so `build` must work offline.
    """

    normalization: ClassVar[Normalization] = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    input_size: ClassVar[int | None] = None  # None takes tiles at their own size
    interpolation: ClassVar[Literal["bilinear", "bicubic"]] = "bilinear"
    crop: ClassVar[float] = 1  # the share of a tile's side that it sees, about the centre
    pooling: ClassVar[Pooling | None] = None  # of its `tokens`; None leaves it to the network and `pool`
    gpu_format: ClassVar[Literal["fp16", "bf16", "fp32"]] = "fp16"  # what the precision `mixed` encodes in there
    tile_size: ClassVar[int | None] = None  # that its authors use, at 0.5 µm/px
    licence: ClassVar[str] = ""
    parameters: ClassVar[int] = 0  # in millions
    memory_mb: ClassVar[int] = 500  # at least, for its weights and a batch

    def build(self, arguments: dict[str, Any]) -> nn.Module:
        """The network, whatever its weights."""
        raise NotImplementedError(f"{type(self).__name__} has no `build`")

    def pretrained(self, arguments: dict[str, Any]) -> State:
        """Its weights, unless the experiment names a file of them."""
        raise SlidebagError(f"'{self.name}' has no weights of its own. Name a checkpoint with `weights:` or --weights.")

    def own_keys(self, checkpoint: State, network: nn.Module) -> State:
        """A checkpoint's tensors, under the network's names."""
        for wrapper in ("state_dict", "model"):
            if isinstance(checkpoint.get(wrapper), dict):
                checkpoint = checkpoint[wrapper]
        return {key.removeprefix("module."): value for key, value in checkpoint.items()}

    def resize(self, images: Tensor, size: int) -> Tensor:
        """(B, 3, H, W) images at the network's input size. An override gets them normalised."""
        return resized(images, size, self.interpolation, self.crop)

    def pool(self, output: Any) -> Tensor:
        """From what the network returns to (B, D)."""
        return output

    def tokens(self, network: nn.Module, images: Tensor) -> tuple[Tensor, Tensor]:
        """Its (B, D) class token and (B, P, D) patch tokens."""
        raise SlidebagError(f"'{self.label}' has no class token, so `pooling` does not apply to it. Remove that.")

    def blocks(self, network: nn.Module) -> list[list[nn.Parameter]]:
        """Its parameters from input to output, in the groups that `trainable_blocks` counts."""
        return [group for child in network.children() if (group := list(child.parameters()))]

    def chain(self, network: nn.Module) -> list[str]:
        """Modules that each feed the next and nothing else. Tuned copies compute the frozen ones once between them."""
        return []

    def at_size(self, network: nn.Module, size: int) -> dict[str, Any]:
        """Adapt the loaded network to another input size, and return the arguments that build it so."""
        return {}

    def resolved(self, arguments: dict[str, Any], downloads: bool) -> tuple[Encoder, dict[str, Any]]:
        """The encoder and the arguments that rebuild it offline. `downloads` is false if a checkpoint is given."""
        return self, arguments

    def input_format(self, network: nn.Module, arguments: dict[str, Any]) -> tuple[Normalization, int | None]:
        return self.normalization, self.input_size

    @property
    def resizes_pixels(self) -> bool:
        """Whether `resize` comes before normalising, so that bicubic overshoot is cut off as in Pillow."""
        return self.interpolation == "bicubic" and type(self).resize is Encoder.resize

    @property
    def builds_blind(self) -> bool:
        """Whether `build` takes nothing from its parameters, not even their device. They then need no memory."""
        return False

    def doubt_about_size(self, network: nn.Module, arguments: dict[str, Any]) -> str | None:
        """Why the experiment must state `input_size`, if it must."""
        return None

    def own_pooling(self, network: nn.Module) -> Pooling | None:
        return self.pooling

    @property
    def options(self) -> dict[str, Any]:
        """The fields that `resolved` has filled in, and that it needs to run."""
        return {}

    @classmethod
    def definition(cls) -> str | None:
        """What it adds to the key of its weights, so that editing it redoes its features."""
        return digest([cls.name, cls.version, cls.normalization, cls.input_size, *cls.changed_defaults().items()])

    @classmethod
    def changed_defaults(cls) -> dict[str, Any]:
        names = "interpolation", "crop", "pooling"
        return {name: getattr(cls, name) for name in names if getattr(cls, name) != getattr(Encoder, name)}

    @property
    def label(self) -> str:
        """What files call it."""
        return self.name


def resized(images: Tensor, size: int, interpolation: str, crop: float) -> Tensor:
    from torch.nn.functional import interpolate

    side = round(size / crop)
    if images.shape[-1] != side:
        images = interpolate(images, size=(side, side), mode=interpolation, antialias=True)
    margin = (side - size) // 2
    return images[..., margin : margin + size, margin : margin + size]


def require_whole_patches(name: str, size: int, patch: int) -> None:
    if size % patch:
        raise SlidebagError(
            f"'{name}' cuts its input into patches of {patch} px, so an `input_size` of {size} would lose the edge. "
            f"Use {max(1, round(size / patch)) * patch}."
        )


ENCODERS = Registry("encoder", Encoder, "slidebag.encoders", "slidebag.encoders")
