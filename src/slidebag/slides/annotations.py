"""Outlines from ASAP's XML and QuPath's GeoJSON, as one shape in level-0 pixels."""

import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import shapely
from shapely.affinity import translate
from shapely.geometry import shape

from slidebag.errors import SlidebagError

# Groups and classes that mark what is not lesion; they are cut out of the rest.
HOLES = {"_2", "exclusion", "normal", "negative", "benign", "ignore", "ignore*", "stroma"}


def read_outline(path: Path, offset: tuple[int, int] = (0, 0)) -> shapely.Geometry:
    """`offset` is the slide's bounds offset, which QuPath's coordinates leave out."""
    try:
        asap = path.suffix.lower() == ".xml"
        shapes = _asap(path) if asap else [(group, translate(each, *offset)) for group, each in _geojson(path)]
    except (
        OSError,
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
        SyntaxError,
        shapely.errors.ShapelyError,
    ) as error:
        raise SlidebagError(f"{path} cannot be read as an outline ({error}). Give ASAP XML or GeoJSON.") from error
    parts: dict[bool, list[shapely.Geometry]] = {True: [], False: []}
    for group, each in shapes:
        parts[group.casefold() in HOLES].append(shapely.make_valid(each, method="structure", keep_collapsed=False))
    # An exclusion cuts the lesions around it, but not an island of lesion that lies within it.
    holes = parts[True]
    return shapely.union_all([
        each.difference(shapely.union_all([hole for hole in holes if not hole.contains(each)])) if holes else each
        for each in parts[False]
    ])  # fmt: skip


def _asap(path: Path) -> list[tuple[str, shapely.Geometry]]:
    root = ElementTree.parse(path).getroot()
    if root.tag != "ASAP_Annotations":
        raise ValueError("its root is not ASAP_Annotations")
    shapes: list[tuple[str, shapely.Geometry]] = []
    for annotation in root.iter("Annotation"):
        points = sorted(annotation.iter("Coordinate"), key=lambda point: int(point.attrib["Order"]))
        if len(points) >= 3 and annotation.get("Type") != "PointSet":
            ring = [[float(point.attrib[axis].replace(",", ".")) for axis in "XY"] for point in points]
            shapes.append((annotation.get("PartOfGroup", ""), shapely.Polygon(ring)))
    return shapes


def _geojson(path: Path) -> list[tuple[str, shapely.Geometry]]:
    data = json.loads(path.read_bytes())
    shapes = []
    for feature in data if isinstance(data, list) else data.get("features", [data]):
        classification = (feature.get("properties") or {}).get("classification") or {}
        name = classification if isinstance(classification, str) else classification.get("name", "")
        shapes.append((name, shape(feature.get("geometry", feature))))
    return shapes


def touched(outline: shapely.Geometry, coords: np.ndarray, footprint: float) -> np.ndarray:
    """Which tiles hold some of the outline. Sharing only an edge does not count."""
    shapely.prepare(outline)
    low, high = coords + 0.5, coords + footprint - 0.5
    return shapely.intersects(outline, shapely.box(low[:, 0], low[:, 1], high[:, 0], high[:, 1]))


def rasterize(outline: shapely.Geometry, size: tuple[int, ...], downsample: float) -> np.ndarray:
    ys, xs = ((np.arange(length) + 0.5) * downsample for length in size)
    shapely.prepare(outline)
    return shapely.contains_xy(outline, xs[None, :], ys[:, None])
