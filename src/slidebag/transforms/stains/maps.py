"""Stain normalisation: one map per slide, fitted on a sample of its tiles, to one fixed reference.

Both methods come down to an affine map of log-intensities, so applying one is two small matrix products on the
device. Nothing is fitted per tile, so a blank tile is as safe as any other.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from slidebag.colour import mix

# The references are part of the feature format: changing one means raising its normaliser's version.
# Macenko: the haematoxylin and eosin vectors and 99th-percentile concentrations in common use with the method.
VECTORS = np.array([[0.5626, 0.2159], [0.7201, 0.8012], [0.4062, 0.5581]])
CONCENTRATIONS = np.array([1.9705, 1.0308])
GLASS = 240.0
# Reinhard: the mean and spread in lαβ of a model tissue: those two stains, mostly faint, up to those amounts.
RGB_TO_LMS = np.array([[0.3811, 0.5783, 0.0402], [0.1967, 0.7244, 0.0782], [0.0241, 0.1288, 0.8444]])
LOG_LMS_TO_LAB = np.array([[1, 1, 1], [1, 1, -2], [1, -1, 0]]) / np.sqrt([[3], [6], [2]])

LEAST_DENSITY = 0.15
LEAST_PIXELS = 500
MOST_GAIN = 5.0


@dataclass(frozen=True)
class StainMap:
    """rgb -> space⁻¹ exp(matrix log(space (rgb + 1)) + offset) − 1"""

    space: np.ndarray
    matrix: np.ndarray
    offset: np.ndarray

    def __call__(self, images: Tensor) -> Tensor:
        space, inverse, matrix = map(torch.from_numpy, (self.space, np.linalg.inv(self.space), self.matrix))
        offset = torch.from_numpy(self.offset).float().to(images.device).view(3, 1, 1)
        logs = mix(mix(images.float() + 1, space).log_(), matrix) + offset
        return (mix(logs.clamp_max_(10).exp_(), inverse) - 1).clamp_(0, 255)


def fit_map(method: Callable[[np.ndarray], StainMap], pixels: np.ndarray) -> StainMap:
    """From (M, 3) pixels of one slide. With next to no stained pixels there is nothing to fit, and nothing changes."""
    intensity = pixels.astype(np.float64) + 1
    density = -np.log(intensity / GLASS)
    stained = (density.mean(axis=1) > LEAST_DENSITY) & (pixels.max(axis=1) > 0)
    if stained.sum() < LEAST_PIXELS:
        return StainMap(np.eye(3), np.eye(3), np.zeros(3))
    return method(intensity[stained])


def macenko_map(intensity: np.ndarray) -> StainMap:
    """Macenko et al. (ISBI 2009): the two stains are the extreme directions in the plane that the densities span."""
    density = -np.log(intensity / GLASS)
    plane = np.linalg.eigh(density.T @ density)[1][:, [2, 1]]
    plane[:, 0] *= np.sign(plane[:, 0].sum())
    along, across = (density @ plane).T
    angles = np.percentile(np.arctan2(across, along), [1, 99])
    stains = plane @ np.stack([np.cos(angles), np.sin(angles)])
    stains = stains[:, np.argsort(-stains[0])]  # haematoxylin absorbs more red
    unmix = np.linalg.pinv(stains, rcond=0.01)
    gain = CONCENTRATIONS / np.maximum(np.percentile(density @ unmix.T, 99, axis=0), CONCENTRATIONS / MOST_GAIN)
    matrix = VECTORS * gain @ unmix
    return StainMap(np.eye(3), matrix, np.log(GLASS) * (1 - matrix.sum(axis=1)))


def reinhard_map(intensity: np.ndarray) -> StainMap:
    """Reinhard et al. (IEEE CG&A 2001): match the mean and standard deviation of each lαβ channel."""
    levels = np.linspace(0, 1, 32) ** 2
    density = (np.stack(np.meshgrid(levels, levels), axis=-1).reshape(-1, 2) * CONCENTRATIONS) @ VECTORS.T
    model = GLASS * np.exp(-density[density.mean(axis=1) > LEAST_DENSITY])
    own, reference = (np.log(rgb @ RGB_TO_LMS.T) @ LOG_LMS_TO_LAB.T for rgb in (intensity, model))
    gain = reference.std(axis=0) / np.maximum(own.std(axis=0), reference.std(axis=0) / MOST_GAIN)
    back = LOG_LMS_TO_LAB.T
    return StainMap(RGB_TO_LMS, back * gain @ LOG_LMS_TO_LAB, back @ (reference.mean(axis=0) - gain * own.mean(axis=0)))
