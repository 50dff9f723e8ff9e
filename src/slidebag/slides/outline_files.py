"""The regions in ASAP's XML, ImageScope's XML and QuPath's GeoJSON, each with its class."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import shapely
from shapely.affinity import scale, translate
from shapely.geometry import shape

from slidebag.errors import SlidebagError

FAULTS = (OSError, ValueError, KeyError, TypeError, AttributeError, SyntaxError, shapely.errors.ShapelyError)
FREEHAND, RECTANGLE, ELLIPSE = "012"  # ImageScope's other types are arrows, rulers and counters


@dataclass(frozen=True)
class Region:
    shape: shapely.Geometry  # in level-0 pixels
    name: str  # its class, with a derived one written as QuPath shows it, `Tumor: Positive`
    within: tuple[str, ...] = ()  # the names of the groups or the layer around it, nearest first


def read_regions(path: Path, offset: tuple[int, int]) -> list[Region]:
    """`offset` is where QuPath's coordinates start. The XML formats start at the slide's own origin."""
    try:
        if path.suffix.lower() != ".xml":
            return list(_geojson(path, offset))
        root = ElementTree.parse(path).getroot()
        if root.tag not in ("ASAP_Annotations", "Annotations"):
            raise ValueError(f"its root is {root.tag}")
        return list(_asap(root) if root.tag == "ASAP_Annotations" else _imagescope(root))
    except FAULTS as error:
        raise SlidebagError(
            f"{path} cannot be read as an outline ({error}). Give GeoJSON, or the XML of ASAP or ImageScope."
        ) from error


def cut(shapes: list[shapely.Geometry], holes: list[shapely.Geometry]) -> list[shapely.Geometry]:
    """A hole cuts the shapes around it, but not an island that lies within it."""
    if not holes:
        return shapes
    return [each.difference(shapely.union_all([hole for hole in holes if not hole.contains(each)])) for each in shapes]


def _geojson(path: Path, offset: tuple[int, int]) -> Iterator[Region]:
    data = json.loads(path.read_bytes())
    for feature in data if isinstance(data, list) else data.get("features", [data]):
        given = (feature.get("properties") or {}).get("classification") or ""
        if isinstance(given, dict):
            given = given.get("names") or given.get("name") or ""
        name = given if isinstance(given, str) else ": ".join(given)
        yield Region(_valid(translate(shape(feature.get("geometry", feature)), *offset)), name)


def _asap(root: ElementTree.Element) -> Iterator[Region]:
    parents = {group.get("Name", ""): group.get("PartOfGroup", "") for group in root.iter("Group")}
    for annotation in root.iter("Annotation"):
        points = sorted(annotation.iter("Coordinate"), key=lambda point: int(point.attrib["Order"]))
        if len(points) >= 3 and annotation.get("Type") != "PointSet":
            groups = [annotation.get("PartOfGroup", "")]
            while (parent := parents.get(groups[-1])) and parent not in groups:
                groups.append(parent)
            yield Region(_valid(shapely.Polygon(_points(points))), groups[0], tuple(groups[1:]))


def _imagescope(root: ElementTree.Element) -> Iterator[Region]:
    """A negative region cuts its own layer. A layer of nothing else cuts all the others."""
    for layer in root.iterfind("Annotation"):
        if layer.find("Regions") is None and layer.find("Coordinates") is not None:
            raise ValueError("it has ASAP's coordinates, but not its root, ASAP_Annotations")
        drawn = [(region, area) for region in layer.iter("Region") if (area := _area(region))]
        holes = [area for region, area in drawn if region.get("NegativeROA") == "1"]
        if len(holes) == len(drawn):
            yield from (Region(hole, "Exclusion") for hole in holes)
        notes = [each.get(key, "") for each in layer.iterfind("Attributes/Attribute") for key in ("Value", "Name")]
        for region, area in drawn:
            if region.get("NegativeROA") != "1":
                text, title = region.get("Text", ""), layer.get("Name", "")
                name = text if re.search(r"[^\W\d]", text) else title  # regions are often just numbered
                yield Region(cut([area], holes)[0], name, (title, *notes))


def _area(region: ElementTree.Element) -> shapely.Geometry | None:
    kind, points = region.get("Type", FREEHAND), _points(region.findall("Vertices/*"))
    if kind in (RECTANGLE, ELLIPSE) and len(points) == 2:
        box = shapely.box(*points[0], *points[1])
        left, top, right, bottom = box.bounds
        circle = shapely.Point((left + right) / 2, (top + bottom) / 2).buffer(0.5, quad_segs=32)
        return _valid(scale(circle, right - left, bottom - top) if kind == ELLIPSE else box)
    return _valid(shapely.Polygon(points)) if kind in (FREEHAND, RECTANGLE, ELLIPSE) and len(points) >= 3 else None


def _points(elements: list[ElementTree.Element]) -> list[list[float]]:
    return [[float(point.attrib[axis].replace(",", ".")) for axis in "XY"] for point in elements]


def _valid(drawn: shapely.Geometry) -> shapely.Geometry:
    return shapely.make_valid(drawn, method="structure", keep_collapsed=False)
