"""The corruptions of Camelyon-16-C (Zhang et al., MICCAI 2022), and those of the `imagecorruptions` package."""

import io
import threading
from typing import TYPE_CHECKING

from slidebag.errors import SlidebagError
from slidebag.transforms.base import Corrupter

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor

_global_generator = threading.Lock()


class Jpeg(Corrupter):
    name, title = "jpeg", "JPEG"

    def of_tile(self, tile: np.ndarray, severity: int, seed: list[int]) -> np.ndarray:
        import simplejpeg
        from PIL import Image

        Image.fromarray(tile).save(data := io.BytesIO(), "JPEG", quality=(25, 18, 15, 10, 7)[severity - 1])
        return simplejpeg.decode_jpeg(data.getvalue())


class Brightness(Corrupter):
    """V ← min(V + 0.05 severity, 1) in HSV: each pixel is scaled, and black, which has no hue, turns grey."""

    name, title, on_host = "brightness", "Brightness", False

    def of_batch(self, images: Tensor, severity: int) -> Tensor:
        images = images.clamp_min_(1e-6)
        value = images[:, :1].maximum(images[:, 1:2]).maximum(images[:, 2:])
        return images.mul_((value + 255 * 0.05 * severity).clamp_max_(255).div_(value))


class Hue(Corrupter):
    name, title, on_host = "hue", "Hue", False

    def of_batch(self, images: Tensor, severity: int) -> Tensor:
        from slidebag.colour import shift_hue

        return shift_hue(images, 0.02 * severity)


class FromPackage(Corrupter):
    def of_tile(self, tile: np.ndarray, severity: int, seed: list[int]) -> np.ndarray:
        import numpy as np

        try:
            from imagecorruptions import corrupt  # only now: it loads OpenCV's desktop build
        except ImportError as error:
            raise SlidebagError(
                f"The corruption '{self.name}' needs the `corruptions` extra and libGL ({error}). "
                "Install imagecorruptions-imaug."
            ) from error
        number = int(np.random.SeedSequence(seed).generate_state(1)[0])
        own_seed = {"seed": number} if self.name in ("impulse_noise", "glass_blur") else {}
        with _global_generator:  # the others use NumPy's
            np.random.seed(number)
            return corrupt(tile, severity, self.name.removeprefix("imagecorruptions_"), **own_seed)


# A class for each. The package's own brightness is twice as strong as the paper's.
for _name in (
    "gaussian_noise", "shot_noise", "impulse_noise", "speckle_noise", "defocus_blur", "glass_blur", "motion_blur",
    "zoom_blur", "gaussian_blur", "snow", "frost", "fog", "spatter", "imagecorruptions_brightness", "contrast",
    "saturate", "elastic_transform", "pixelate", "jpeg_compression",
):  # fmt: skip
    globals()[_name] = type(_name, (FromPackage,), {"name": _name, "__module__": __name__})
