"""Drawing the demo's slides. They look like H&E from afar and are no model of any disease.

A slide is haematoxylin and eosin concentrations seen through its centre's stains. Every slide has its own cell size,
density and staining. Detection is shaped to suit fine-tuning: a lesion is easy to find, but differs from a harmless
follicle only in the size of its nuclei.
"""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image, ImageDraw, ImageFilter

from slidebag.cohorts.roster import CLASSES
from slidebag.cohorts.samples import Sample
from slidebag.files import atomic, write_text

SIDE, MPP, GLASS = 512, 1.0, 244
FOLLICLES = 0.6  # the share of normal slides that have one
HAEMATOXYLIN, EOSIN = np.array([0.60, 0.76, 0.30]), np.array([0.10, 0.85, 0.32])
# How each centre scales the two stains, and the optical density of red, green and blue.
CENTERS = {
    "A": ((1.0, 1.0), (1.0, 1.0, 1.0)),
    "B": ((0.85, 1.25), (0.85, 1.0, 1.2)),
    "C": ((1.2, 0.8), (1.15, 0.95, 0.85)),
    "D": ((0.8, 0.8), (1.0, 1.1, 1.3)),
}


@dataclass(frozen=True)
class Cells:
    radius: float
    per_pixel: float
    darkness: float
    elongation: float = 1.2


def synthesize_slide(task: str, sample: Sample) -> None:
    rng = np.random.default_rng(int(sample.key, 16))
    label = CLASSES[task].index(sample.label)
    canvas = _Canvas(rng)
    if task == "cytology":
        _smear(canvas, label)
    else:
        lesion = _section(canvas, task, label)
        if sample.annotation:
            polygon = {"type": "Polygon", "coordinates": [[*lesion.round(1).tolist(), lesion[0].round(1).tolist()]]}
            properties = {"objectType": "annotation", "classification": {"name": "Synthetic lesion"}}
            write_text(
                sample.annotation, json.dumps({"type": "Feature", "geometry": polygon, "properties": properties})
            )
    _write_pyramid(sample.path, canvas.stained(sample.center))


class _Canvas:
    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.nuclei, self.cytoplasm = Image.new("L", (SIDE, SIDE)), Image.new("L", (SIDE, SIDE))

    def blobs(self, centres: np.ndarray, radii: np.ndarray, corners: int, elongation: float) -> np.ndarray:
        """(N, 2) centres -> the (N, corners, 2) outlines of wobbly ellipses, each turned at random."""
        angles, each = np.linspace(0, 2 * np.pi, corners, endpoint=False), (len(centres), 1)
        wobble = sum(
            self.rng.uniform(0, 0.09, each) * np.cos(n * angles + self.rng.uniform(0, 7, each)) for n in (2, 3, 5)
        )
        ellipse = np.cos(angles) * elongation**0.5 + 1j * np.sin(angles) / elongation**0.5
        rings = ellipse * radii[:, None] * (1 + wobble) * np.exp(1j * self.rng.uniform(0, np.pi, each))
        return centres[:, None] + np.stack([rings.real, rings.imag], axis=2)

    def blob(self, centre: np.ndarray, radius: float, corners: int = 48) -> np.ndarray:
        return self.blobs(centre[None], np.array([radius]), corners, 1)[0]

    def fill(self, layer: Image.Image, shape: np.ndarray, amount: float) -> None:
        ImageDraw.Draw(layer).polygon(shape.ravel().tolist(), fill=int(np.clip(amount, 0, 1) * 255))

    def populate(self, region: np.ndarray, cells: Cells) -> None:
        inside = Image.new("L", (SIDE, SIDE))
        self.fill(inside, region, 1)
        self.fill(self.nuclei, region, 0.06)
        places = np.argwhere(np.asarray(inside))[:, ::-1]
        places = places[self.rng.random(len(places)) < cells.per_pixel]
        shapes = self.blobs(places, cells.radius * self.rng.lognormal(0, 0.15, len(places)), 10, cells.elongation)
        draw = ImageDraw.Draw(self.nuclei)
        shades = (cells.darkness * self.rng.uniform(0.7, 1.2, len(places))).clip(0, 1) * 255
        for shape, shade in zip(shapes.reshape(len(places), 20).tolist(), shades.astype(int).tolist(), strict=True):
            draw.polygon(shape, fill=shade)

    def stained(self, center: str) -> np.ndarray:
        strengths, channels = CENTERS[center]
        density = np.zeros((3, SIDE, SIDE), np.float32)
        layers = zip((self.nuclei, self.cytoplasm), (2.4 * HAEMATOXYLIN, 1.1 * EOSIN), strengths, (3, 6), strict=True)
        for layer, stain, strength, grain in layers:
            noise = Image.fromarray(self.rng.normal(1, 0.22, (SIDE // grain,) * 2).astype(np.float32))
            amount = np.asarray(layer.filter(ImageFilter.GaussianBlur(0.7)), np.float32) / 255
            texture = np.asarray(noise.resize((SIDE, SIDE), Image.Resampling.BICUBIC))
            colour = (stain * channels * strength * self.rng.lognormal(0, 0.1)).astype(np.float32)
            density += colour[:, None, None] * (amount * texture)
        pixels = GLASS * np.exp(-density) + 1.5 * self.rng.standard_normal((SIDE, SIDE), np.float32)
        return np.dstack(list(pixels.clip(0, 255).astype(np.uint8)))


def _section(canvas: _Canvas, task: str, label: int) -> np.ndarray:
    """Solid tissue with a lesion or, in a normal slide, perhaps a follicle. Returns that patch's outline."""
    rng = canvas.rng
    middle = np.full(2, SIDE / 2)
    tissue = canvas.blob(middle, rng.uniform(160, 200))
    canvas.fill(canvas.cytoplasm, tissue, 0.45)
    canvas.populate(tissue, Cells(2.8 * rng.lognormal(0, 0.08), 0.008 * rng.lognormal(0, 0.2), rng.uniform(0.7, 0.9)))
    patch = canvas.blob(middle + rng.uniform(-65, 65, 2), rng.uniform(50, 75) if task == "detection" else 110)
    if task == "subtyping":
        shape = max(1, rng.normal(2.4, 0.3) if label else rng.normal(1.2, 0.15))
        canvas.populate(patch, Cells(rng.normal(4.2 if label else 6, 0.4), 0.005, 0.65, shape))
    elif label or rng.random() < FOLLICLES:
        radius = (7 if label else 4.5) * rng.lognormal(0, 0.05)
        canvas.fill(canvas.cytoplasm, patch, rng.uniform(0.12, 0.2))
        canvas.populate(patch, Cells(radius, 0.4 / (np.pi * radius**2), rng.uniform(0.6, 0.85), 1.4))
    return patch


def _smear(canvas: _Canvas, grade: int) -> None:
    """Scattered single cells. In some of them, the nucleus grows and the cytoplasm shrinks with the grade."""
    rng = canvas.rng
    for number in range(int(rng.integers(35, 50))):
        place = SIDE / 2 + rng.uniform(-170, 170, 2)
        atypia = grade * rng.uniform(0.7, 1.2) if number % 3 == 0 else 0
        canvas.fill(
            canvas.cytoplasm, canvas.blob(place, rng.uniform(15, 21) - 1.5 * atypia, 7), rng.uniform(0.25, 0.45)
        )
        canvas.fill(canvas.nuclei, canvas.blob(place, rng.uniform(2.5, 3.8) + 2 * atypia, 12), rng.uniform(0.6, 0.9))


def _write_pyramid(path: Path, pixels: np.ndarray) -> None:
    with atomic(path) as temporary, tifffile.TiffWriter(temporary) as tiff:
        for factor in (1, 2, 4):
            tiff.write(
                np.asarray(Image.fromarray(pixels).reduce(factor)),
                tile=(128, 128),
                photometric="rgb",
                compression="jpeg",
                subfiletype=int(factor > 1),
                resolution=(1e4 / (MPP * factor),) * 2,
                resolutionunit="CENTIMETER",
                description="Synthetic slide drawn by slidebag",
                metadata=None,
            )
