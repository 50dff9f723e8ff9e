"""What an OME-TIFF's XML says about one of its images."""

import re
from xml.etree.ElementTree import Element

from tifffile import TiffPageSeries

MICRONS = {"µm": 1.0, "μm": 1.0, "um": 1.0, "micron": 1.0, "nm": 1e-3, "mm": 1e3, "cm": 1e4, "m": 1e6}
DYES = re.compile(r"dapi|hoechst|fitc|tritc|alexa|opal|texas|[gyr]fp|\bcy ?\d|\baf ?\d{3}", re.IGNORECASE)
PRIMARIES = {"r": 0, "red": 0, "g": 1, "green": 1, "b": 2, "blue": 2}
COLOURS = {0xFF0000: 0, 0x00FF00: 1, 0x0000FF: 2}


def pixels_of(root: Element, series: TiffPageSeries) -> Element:
    """The series' `Pixels` element, or an empty one."""
    size = str(series.keyframe.imagewidth), str(series.keyframe.imagelength)
    images = sorted(root.iterfind("{*}Image"), key=lambda image: image.get("Name", "") != series.name)
    found = (pixels for image in images for pixels in image.iterfind("{*}Pixels"))
    return next((each for each in found if (each.get("SizeX"), each.get("SizeY")) == size), Element("Pixels"))


def resolution(pixels: Element) -> tuple[float, float] | None:
    x, y = (
        float(pixels.get(f"PhysicalSize{axis}", 0)) * MICRONS.get(pixels.get(f"PhysicalSize{axis}Unit", "µm"), 0)
        for axis in "XY"
    )
    return (x, y or x) if x else None


def is_fluorescence(pixels: Element) -> bool:
    return any(
        channel.get("Fluor")
        or channel.get("ExcitationWavelength")
        or "fluorescence" in f"{channel.get('IlluminationType')} {channel.get('ContrastMethod')}".lower()
        or DYES.search(channel.get("Name", ""))
        for channel in pixels.iterfind("{*}Channel")
    )


def colour_order(pixels: Element) -> list[int]:
    """Which of three channels are red, green and blue: by their names, else by their display colours, else in turn."""
    channels = pixels.findall("{*}Channel")
    by_name = [PRIMARIES.get(channel.get("Name", "").strip().lower()) for channel in channels]
    by_colour = [COLOURS.get(int(channel.get("Color", 0)) >> 8 & 0xFFFFFF) for channel in channels]
    stated = next((each for each in (by_name, by_colour) if set(each) == {0, 1, 2}), None)
    return [stated.index(colour) if stated else colour for colour in range(3)]
