"""The layouts that scanners and converters write: against OpenSlide, or against the pixels that went in."""

from itertools import product

import numpy as np
import openslide
import pytest
import tifffile
from helpers import tissue_image, write_slide
from PIL import Image
from test_reading import error, oracle

from slidebag import SlidebagError, open_slide
from slidebag.slides.grid import lay_tiles
from slidebag.slides.sources import OpenSlideSource, TiffSource
from slidebag.store.specs import Tiling

MPP = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
JPEG = [
    {"compression": "jpeg"},
    {"compression": "jpeg", "subsampling": (2, 1)},
    {"compression": "jpeg", "subsampling": (1, 1), "compressionargs": {"outcolorspace": "rgb"}},
]
LOSSLESS = [{"compression": name} for name in (None, "lzw", "zlib")]
JPEG_2000 = [{"compression": code, "compressionargs": {"level": 38, "codecformat": "j2k"}} for code in (33003, 33005)]
CODECS = {"aperio": JPEG + JPEG_2000, "philips": JPEG, "generic-tiff": JPEG + LOSSLESS}


@pytest.fixture
def formats(data):
    return data / "hard_cases" / "formats"


def whole(slide, level=0):
    """A level from its origin, as a square that reaches past its edges."""
    side = max(slide.levels[level].size) + 7
    return slide.read_tiles([(0, 0)], slide.mpp * slide.levels[level].downsample, side)[0]


def stored(path):
    with open_slide(path) as slide:
        assert slide.mpp == pytest.approx(0.5)
        return whole(slide)[: slide.dimensions[1], : slide.dimensions[0]]


def philips_description(factors):
    def attribute(name, content):
        return f'<Attribute Name="{name}">{content}</Attribute>'

    def array(name, kind, contents):
        items = "".join(f'<DataObject ObjectType="{kind}">{each}</DataObject>' for each in contents)
        return attribute(name, f"<Array>{items}</Array>")

    spacings = [attribute("DICOM_PIXEL_SPACING", f'"{0.0005 * n}" "{0.0005 * n}"') for n in factors]
    scan = attribute("PIM_DP_IMAGE_TYPE", "WSI") + spacings[0]
    scan += array("PIIM_PIXEL_DATA_REPRESENTATION_SEQUENCE", "PixelDataRepresentation", spacings)
    return (
        f'<DataObject ObjectType="DPUfsImport">{array("PIM_DP_SCANNED_IMAGES", "DPScannedImage", [scan])}</DataObject>'
    )


def empty_tiles(path, page, chosen):
    with tifffile.TiffFile(path, mode="r+") as tiff:
        empty = [chosen(index) for index in range(len(tiff.pages[page].dataoffsets))]
        for tag in (tiff.pages[page].tags[name] for name in ("TileOffsets", "TileByteCounts")):
            tag.overwrite([0 if empty[index] else value for index, value in enumerate(tag.value)])


def write_layout(path, vendor, codec, rng):
    """Odd sizes, oblong tiles, levels that are rounded, padded or short on each axis, and tiles left empty."""
    factors = [(1, 2, 4), (1, 4), (1, 2, 8)][rng.integers(3)]
    tile = rng.choice([128, 160, 256], 2)
    image = Image.fromarray(tissue_image(*rng.integers(600, 1200, 2), seed=int(rng.integers(99))))
    about = {
        "aperio": {"description": "Aperio Image Library v12\r\n|MPP = 0.5"},
        "philips": {"software": "Philips DP v1.0", "description": philips_description(factors)},
        "generic-tiff": {"resolution": (2e4, 2e4), "resolutionunit": "CENTIMETER"},
    }[vendor]
    with tifffile.TiffWriter(path, bigtiff=bool(rng.integers(2))) as tiff:
        for factor in factors:
            level = np.asarray(image.reduce(factor))
            sides = np.array(level.shape[:2])
            fits = [sides, sides - 1, sides + -sides % tile, np.maximum(sides - sides % tile, tile)]
            choices = rng.integers(2 if vendor == "aperio" else 4, size=2) * (factor > 1)
            height, width = (fits[choice][axis] for axis, choice in enumerate(choices))
            level = np.pad(level, [(0, 256), (0, 256), (0, 0)], constant_values=255)[:height, :width]
            tiff.write(level, tile=tuple(tile), subfiletype=int(factor > 1), metadata=None, **about, **codec)
    for page in np.flatnonzero(rng.random(len(factors)) < 0.5):
        empty_tiles(path, page, lambda index: index and rng.random() < 0.2)
    return path


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("vendor", "codec"), [(v, n) for v, codecs in CODECS.items() for n in range(len(codecs))])
def test_every_layout_equals_openslide(tmp_path, vendor, codec, seed):
    rng = np.random.default_rng([seed, codec, len(vendor)])
    path = write_layout(tmp_path / "a.tif", vendor, CODECS[vendor][codec], rng)
    direct = CODECS[vendor][codec]["compression"] in ("jpeg", 33005)
    with open_slide(path) as slide, openslide.OpenSlide(path) as reference:
        assert reference.properties["openslide.vendor"] == vendor
        assert [level.size for level in slide.levels] == list(reference.level_dimensions)
        for number, level in enumerate(slide.levels):
            assert isinstance(level.source, OpenSlideSource) != direct
            pixels = whole(slide, number)
            expected = oracle(path, [(0, 0)], number, len(pixels))[0]
            width, height = level.size
            expected[height:], expected[:, width:] = 255, 255
            (across, down), factor = level.source.block, reference.level_downsamples[number]
            for left, top in product(range(0, len(pixels), across), range(0, len(pixels), down)):
                block = np.s_[top : top + down, left : left + across]
                if not np.array_equal(pixels[block], expected[block]):
                    # OpenSlide takes level-0 corners, so a block that it reads can start between this level's pixels.
                    assert not isinstance(level.source, TiffSource)
                    alone = oracle(path, [(round(left * factor), round(top * factor))], number, max(across, down))[0]
                    inside = np.s_[: min(down, height - top), : min(across, width - left)]
                    assert np.array_equal(pixels[block][inside], alone[inside])
            x, y = rng.integers(0, level.size)
            part = slide.read_tiles([(x * level.downsample, y * level.downsample)], 0.5 * level.downsample, 7)[0]
            assert np.array_equal(part, pixels[y : y + 7, x : x + 7])


@pytest.mark.parametrize("name", ["philips_short_across.tif", "philips_short_down.tif", "empty_tile.svs"])
def test_short_levels_and_empty_tiles_equal_openslide(formats, name):
    with open_slide(formats / name) as slide:
        for number, level in enumerate(slide.levels):
            if max(level.size) < 3000:
                pixels = whole(slide, number)
                assert np.array_equal(pixels, oracle(formats / name, [(0, 0)], number, len(pixels))[0])
        assert len(lay_tiles(slide, Tiling()).coords)


def test_a_generic_level_that_stops_short_lines_up_with_level_0(tmp_path):
    image = tissue_image(512, 2200)
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        for reduced, level in enumerate([image, image[::2, :2048:2]]):
            tiff.write(level, tile=(128, 128), compression="jpeg", subfiletype=reduced, metadata=None)
    with open_slide(tmp_path / "a.tif") as slide:
        assert slide.levels[1].downsample == 2


def test_planar_channels_and_alpha_are_read(formats):
    planar, channels, rgba = (formats / f"{name}.ome.tif" for name in ("planar", "channels", "rgba"))
    for path in (planar, channels):
        assert np.array_equal(stored(path), np.moveaxis(tifffile.imread(path), 0, 2))
    drawn = Image.fromarray(tifffile.imread(rgba))
    assert np.array_equal(
        stored(rgba), np.asarray(Image.alpha_composite(Image.new("RGBA", drawn.size, "white"), drawn))[..., :3]
    )
    for path in (planar, channels, rgba):
        with open_slide(path) as slide:
            assert len(lay_tiles(slide, Tiling()).coords)


@pytest.mark.parametrize("blocks", [{"tile": (128, 128)}, {"rowsperstrip": 48}], ids=["tiles", "strips"])
@pytest.mark.parametrize("codec", ["zlib", "jpeg"])
@pytest.mark.parametrize("layout", ["planar", "channels", "named", "coloured"])
def test_separate_colours_in_a_pyramid(tmp_path, layout, codec, blocks):
    image, path = tissue_image(301, 403), tmp_path / "a.ome.btf"
    channels = {
        "named": {"Channel": {"Name": ["Blue", "Green", "Red"]}},
        "coloured": {"Channel": {"Color": [65535, 16711935, -16776961]}},
    }.get(layout, {})
    planes = np.moveaxis(image, 2, 0)[:: -1 if channels else 1]
    options = (
        {"photometric": "rgb", "planarconfig": "separate"} if layout == "planar" else {"photometric": "minisblack"}
    )
    options |= {"compression": codec} | blocks
    with tifffile.TiffWriter(path, ome=True, bigtiff=True) as tiff:
        tiff.write(planes, subifds=1, metadata=MPP | channels, **options)
        tiff.write(planes[:, ::2, ::2], subfiletype=1, **options)
    most = 2 * (codec == "jpeg")
    assert error(stored(path), image) <= most
    with open_slide(path) as slide:
        assert error(whole(slide, 1)[:151, :202], image[::2, ::2]) <= most


@pytest.mark.parametrize(("extra", "shown"), [("unassalpha", 177), ("assocalpha", 227), ("unspecified", 100)])
def test_alpha_is_composited_as_it_is_declared(tmp_path, extra, shown):
    pixels = np.full((64, 64, 4), (100, 100, 100, 128), np.uint8)
    tifffile.imwrite(tmp_path / "a.ome.tif", pixels, photometric="rgb", extrasamples=[extra], metadata=MPP)
    assert (stored(tmp_path / "a.ome.tif") == shown).all()


@pytest.mark.parametrize("kind", ["dark", "dyes", "16 bits", "five channels", "focal planes"])
def test_fluorescence_and_stacks_are_refused(tmp_path, kind):
    bright = np.moveaxis(tissue_image(256, 256), 2, 0)
    pixels, about = {
        "dark": (np.where(bright > 235, bright, 4).astype(np.uint8), {}),
        "dyes": (bright, {"Channel": {"Name": ["DAPI", "FITC", "Cy5"]}}),
        "16 bits": (bright.astype(np.uint16), {}),
        "five channels": (bright[[0, 1, 2, 0, 1]], {}),
        "focal planes": (bright, {"axes": "ZYX"}),
    }[kind]
    tifffile.imwrite(tmp_path / "a.ome.tif", pixels, photometric="minisblack", tile=(128, 128), metadata=MPP | about)
    with pytest.raises(SlidebagError, match=r"a\.ome\.tif .*Only brightfield"):
        open_slide(tmp_path / "a.ome.tif")


def test_two_scenes_are_refused_by_name(formats):
    with pytest.raises(SlidebagError, match=r"two_scenes.* 2 scenes: 'scene 1' .*'scene 2' \(1280 × 1267\).*bfconvert"):
        open_slide(formats / "two_scenes.ome.tif")


@pytest.mark.parametrize(
    ("shape", "about", "tiled", "is_scene"),
    [
        ((512, 768), MPP, True, True),
        ((256, 384), MPP, True, True),
        ((100, 90), MPP, False, True),
        ((400, 300), {"PhysicalSizeX": 1.0}, True, True),
        ((256, 384), {"PhysicalSizeX": 1.0}, True, False),
        ((200, 200), MPP | {"Name": "label image"}, True, False),
        ((200, 500), {"PhysicalSizeX": 20.0}, True, False),
        ((200, 500), {}, False, False),
        ((512, 768), None, True, True),
        ((400, 300), None, True, True),
        ((256, 384), None, True, False),
        ((200, 500), None, False, False),
        ((100, 90), None, True, False),
    ],
)
def test_scenes_are_told_from_labels_and_reduced_copies(tmp_path, shape, about, tiled, is_scene):
    """Without metadata, the file is a plain TIFF."""
    image, path = tissue_image(512, 768), tmp_path / "a.tif"
    with tifffile.TiffWriter(path, ome=about is not None) as tiff:
        scale = {"resolution": (2e4, 2e4), "resolutionunit": "CENTIMETER"}
        tiff.write(image, tile=(128, 128), metadata=None if about is None else MPP, **scale)
        tiff.write(tissue_image(*shape, seed=1), tile=(128, 128) if tiled else None, metadata=about, **scale)
    if is_scene:
        with pytest.raises(SlidebagError, match="2 scenes"):
            open_slide(path)
    else:
        assert np.array_equal(stored(path), image)


def test_strips_have_the_resolution_of_their_tags(formats):
    assert np.array_equal(stored(formats / "strips.tif"), tifffile.imread(formats / "strips.tif"))


@pytest.mark.parametrize(
    "options",
    [
        {"resolution": (50_800, 50_800), "resolutionunit": "INCH"},
        {"resolution": (50_800, 50_800), "resolutionunit": "INCH", "tile": (64, 64)},
        {"resolution": (2, 2), "imagej": True, "metadata": {"unit": "micron"}},
        {"resolution": (2e4, 2e4), "resolutionunit": "CENTIMETER", "ome": True},
        {"description": "Aperio Image Library v12\r\n|MPP = 0.5000|Left = 1", "metadata": None},
    ],
    ids=["inches", "inches, tiled", "ImageJ", "OME without sizes", "Aperio strips"],
)
def test_a_resolution_is_found_wherever_it_is_recorded(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", image := tissue_image(100, 130), **options)
    assert np.array_equal(stored(tmp_path / "a.tif"), image)


@pytest.mark.parametrize("options", [{}, {"resolution": (72, 72)}, {"resolution": (2, 2), "resolutionunit": "NONE"}])
def test_a_default_resolution_is_not_believed(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", tissue_image(100, 130), **options)
    with pytest.raises(SlidebagError, match="`mpp` column"):
        stored(tmp_path / "a.tif")


@pytest.mark.parametrize("codec", ["jpeg2000", "webp", "jpegxl", "zstd"])
def test_codecs_that_openslide_may_lack(tmp_path, codec):
    image = tissue_image(512, 768)
    assert error(stored(write_slide(tmp_path / "a.tif", image, compression=codec)), image) < 2


@pytest.mark.parametrize("tile", [144, 240, 256])
def test_uncompressed_tiles_of_any_size(tmp_path, tile):
    image = tissue_image(512, 768)
    assert np.array_equal(stored(write_slide(tmp_path / "a.tif", image, tile=tile, compression=None)), image)


def test_a_brightfield_qptiff(tmp_path):
    image, path = tissue_image(512, 768), tmp_path / "a.qptiff"
    options = {
        "software": "PerkinElmer-QPI",
        "resolution": (2e4, 2e4),
        "resolutionunit": "CENTIMETER",
        "metadata": None,
    }
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(image, tile=(128, 128), **options)
        tiff.write(image[::8, ::8], **options)
        tiff.write(image[::2, ::2], tile=(128, 128), subfiletype=1, **options)
        tiff.write(image[:300, :100], **options)
    assert np.array_equal(stored(path), image)


def test_a_colour_profile_is_not_applied(formats):
    with tifffile.TiffFile(formats / "icc.svs") as tiff:
        pixels, profile = tiff.pages[0].asarray(), tiff.pages[0].iccprofile
    assert profile
    assert np.array_equal(stored(formats / "icc.svs"), pixels)


def test_a_sparse_generic_tiff_has_qupaths_origin(tmp_path):
    path = write_slide(tmp_path / "a.tif", tissue_image(768, 768), factors=(1,))
    empty_tiles(path, 0, lambda index: index < 3 or index % 3 == 0)
    with open_slide(path) as slide:
        assert slide.offset == (0, 0)


@pytest.mark.parametrize(
    ("suffix", "tool"),
    [(".vsi", "bioformats2raw"), (".iSyntax", "isyntax2raw"), (".sdpc", "opensdpc"), (".kfb", "kfb2svs")],
)
def test_a_converter_is_named(tmp_path, suffix, tool):
    tifffile.imwrite(tmp_path / f"a{suffix}", tissue_image(64, 64))  # a .vsi file does start with a small TIFF
    with pytest.raises(SlidebagError, match=rf"a\{suffix} .*{tool}"):
        open_slide(tmp_path / f"a{suffix}")
