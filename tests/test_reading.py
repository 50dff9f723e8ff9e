"""The reader against OpenSlide, and against the pixels that went into a file."""

import numpy as np
import openslide
import pytest
import tifffile
from helpers import damage_tile, tissue_image, write_slide
from PIL import Image

from slidebag import SlidebagError, open_slide
from slidebag.slides.sources import JpegSource, OpenSlideSource, TiffSource

JPEG_2000 = {
    "compression": tifffile.COMPRESSION.APERIO_JP2000_RGB,
    "compressionargs": {"level": 38, "codecformat": "j2k"},
    "description": "Aperio Image Library v12\r\n|MPP = 0.5",
}


def oracle(path, coords, level, side, reduce=1):
    with openslide.OpenSlide(path) as slide:
        regions = [slide.read_region((int(x), int(y)), level, (side, side)) for x, y in coords]
    white = Image.new("RGBA", (side, side), "white")
    return np.stack([np.asarray(Image.alpha_composite(white, each).convert("RGB").reduce(reduce)) for each in regions])


def error(a, b):
    return np.abs(a.astype(int) - b).mean()


def anywhere(size, step=1, count=24):
    """Seeded corners, some of them past each edge."""
    return np.random.default_rng(0).integers(-40, np.array(size) // step, (count, 2)) * step


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"tile": 240},
        {"compressionargs": {"outcolorspace": "rgb"}, "subsampling": (1, 1)},
        {"compression": "zlib"},
        {"compression": "lzw"},
    ],
    ids=str,
)
@pytest.mark.parametrize("level", [0, 1])
def test_stored_levels_equal_openslide(tmp_path, options, level):
    path = write_slide(tmp_path / "a.tif", tissue_image(1000, 1200), **options)
    coords = anywhere((1200, 1000), 2**level)
    with open_slide(path) as slide:
        assert isinstance(slide.levels[level].source, JpegSource) == ("compression" not in options)
        assert np.array_equal(slide.read_tiles(coords, 0.5 * 2**level, 100), oracle(path, coords, level, 100))


@pytest.mark.parametrize(
    ("name", "mpp"), [("cmu-1-small-region.svs", None), ("tcga-cr-7395-01a-01-ts1.svs", 0.5), ("jpeg.dicom", None)]
)
def test_real_slides_equal_openslide(data, name, mpp):
    path = data / "slides" / name
    with open_slide(path, mpp) as slide:
        coords = anywhere(slide.dimensions, 2)
        assert np.array_equal(slide.read_tiles(coords, slide.mpp, 256), oracle(path, coords, 0, 256))
        if len(slide.levels) == 1:
            assert error(slide.read_tiles(coords, 2 * slide.mpp, 128), oracle(path, coords, 0, 256, 2)) < 2


@pytest.mark.parametrize(("space", "source"), [("RGB", TiffSource), ("YCBC", OpenSlideSource)])
def test_jpeg_2000_equals_openslide_in_both_of_aperios_colour_spaces(tmp_path, space, source):
    options = JPEG_2000 | {"compression": tifffile.COMPRESSION[f"APERIO_JP2000_{space}"]}
    path, coords = (
        write_slide(tmp_path / "a.svs", tissue_image(600, 700), None, (1, 4), **options),
        anywhere((700, 600), 2),
    )
    with open_slide(path) as slide:
        assert type(slide.levels[0].source) is source
        assert np.array_equal(slide.read_tiles(coords, 0.5, 100), oracle(path, coords, 0, 100))
        assert np.array_equal(slide.read_tiles(coords, 1, 50), oracle(path, coords, 0, 100, 2))


def test_real_ndpi_equals_openslide(data):
    path = data / "slides" / "test3-DAPI-2-(387).ndpi"
    with open_slide(path) as slide:
        coords = np.abs(anywhere(slide.dimensions, 2, 6))
        assert np.array_equal(slide.read_tiles(coords, 2 * slide.mpp, 256), oracle(path, coords, 1, 256))


def test_real_ome_tiff_equals_tifffile(data):
    path = data / "slides" / "OS-1-detail.ome.tif"
    with open_slide(path) as slide:
        assert slide.mpp == pytest.approx(0.2271, abs=1e-4)
        assert np.array_equal(slide.read_tiles([(300, 400)], 0.227, 600)[0], tifffile.imread(path)[400:1000, 300:900])


def test_pyramidal_ome_tiff_in_nanometres(tmp_path):
    image, path = tissue_image(512, 768), tmp_path / "a.ome.tif"
    scale = {f"PhysicalSize{axis}{part}": value for axis in "XY" for part, value in (("", 250), ("Unit", "nm"))}
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(image, tile=(128, 128), compression="zlib", subifds=1, metadata=scale)
        tiff.write(image[::2, ::2], tile=(128, 128), compression="zlib", subfiletype=1)
    with open_slide(path) as slide:
        assert np.array_equal(slide.read_tiles([(100, 60)], 0.5, 128)[0], image[60:316:2, 100:356:2])


@pytest.mark.parametrize("step", [1, 2], ids=["between pixels", "on pixels"])
def test_halving_matches_a_box_filter(tmp_path, step):
    path = write_slide(tmp_path / "a.tif", tissue_image(960, 960), 0.25, (1, 4), tile=240)
    coords = np.abs(anywhere((700, 700), step))
    with open_slide(path) as slide:
        assert error(slide.read_tiles(coords, 0.5, 128), oracle(path, coords, 0, 256, 2)) < 1


def test_each_stored_tile_is_decoded_once(tmp_path, monkeypatch):
    path, decoded = write_slide(tmp_path / "a.tif", tissue_image(960, 960), tile=240), []
    original = JpegSource.decode
    monkeypatch.setattr(JpegSource, "decode", lambda self, *block: decoded.append(block) or original(self, *block))
    with open_slide(path) as slide:
        slide.read_tiles(np.indices((10, 10)).reshape(2, -1).T * 96, 0.5, 96)
    assert len(decoded) == len(set(decoded)) == 16


@pytest.mark.parametrize(("native", "footprint"), [(0.243, 512), (0.25, 512), (0.265, 483), (0.33, 388), (0.6, 213)])
def test_scale_is_decided_by_microns(tmp_path, native, footprint):
    image = tissue_image(1024, 1024)
    with open_slide(write_slide(tmp_path / "a.tif", image, native, (1, 4))) as slide:
        assert slide.scale(0.5, 256).footprint == footprint
        expected = Image.fromarray(image[64 : 64 + footprint, 32 : 32 + footprint]).resize((256, 256))
        assert error(slide.read_tiles([(32, 64)], 0.5, 256)[0], np.asarray(expected)) < 2


@pytest.mark.parametrize("compression", ["jpeg", "zlib"])
def test_padded_levels_line_up_with_level_0(tmp_path, compression):
    image = tissue_image(2304, 2304)
    path = write_slide(tmp_path / "a.tif", image, factors=(1, 2, 4, 8), pad=True, compression=compression)
    with open_slide(path) as slide:
        assert [level.downsample for level in slide.levels] == [1, 2, 4, 8]
        for factor in (2, 4, 8):
            expected = np.asarray(Image.fromarray(image[2048:, 2048:]).reduce(factor))
            assert error(slide.read_tiles([(2048, 2048)], 0.5 * factor, 256 // factor)[0], expected) < 3


def test_philips_tiff_with_padded_levels_and_an_unscanned_tile(tmp_path):
    def attribute(name, content):
        return f'<Attribute Name="{name}">{content}</Attribute>'

    def spacing(factor):
        return attribute("DICOM_PIXEL_SPACING", f'"{0.00025 * factor}" "{0.00025 * factor}"')

    levels = "".join(f'<DataObject ObjectType="PixelDataRepresentation">{spacing(n)}</DataObject>' for n in (1, 2))
    scan = attribute("PIM_DP_IMAGE_TYPE", "WSI") + spacing(1)
    scan += attribute("PIIM_PIXEL_DATA_REPRESENTATION_SEQUENCE", f"<Array>{levels}</Array>")
    scans = attribute(
        "PIM_DP_SCANNED_IMAGES", f'<Array><DataObject ObjectType="DPScannedImage">{scan}</DataObject></Array>'
    )
    about = {"software": "Philips DP v1.0", "description": f'<DataObject ObjectType="DPUfsImport">{scans}</DataObject>'}
    path = write_slide(tmp_path / "a.tif", tissue_image(1280, 1280), None, (1, 2), pad=True, **about)
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for tag in (tiff.pages[1].tags[name] for name in ("TileOffsets", "TileByteCounts")):
            tag.overwrite((0, *tag.value[1:]))
    coords = np.array([(0, 0), (400, 400), (1000, 1000)])
    with open_slide(path) as slide:
        assert (slide.mpp, slide.levels[1].downsample, type(slide.levels[1].source)) == (0.25, 2, JpegSource)
        assert np.array_equal(slide.read_tiles(coords, 0.5, 128), oracle(path, coords, 1, 128))


@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}, JPEG_2000], ids=["jpeg", "zlib", "jpeg 2000"])
def test_a_damaged_tile_spoils_no_other(tmp_path, options):
    path = write_slide(tmp_path / "a.tif", tissue_image(512, 768), **options)
    coords = np.array([(0, 0), (256, 0), (512, 0), (0, 256)])
    expected = oracle(path, coords, 0, 256)
    damage_tile(path, 1)
    with open_slide(path) as slide:
        tiles, intact = slide.read(coords, slide.scale(0.5, 256))
        assert intact.tolist() == [True, False, True, True]
        assert np.array_equal(tiles[intact], expected[intact])
        with pytest.raises(SlidebagError, match=r"a\.tif is damaged"):
            slide.read_tiles(coords, 0.5, 256)


@pytest.mark.parametrize(("mpp", "cause"), [(None, "does not record"), (352.8, "implausible")])
def test_resolution_is_never_guessed(tmp_path, mpp, cause):
    path = write_slide(tmp_path / "a.tif", tissue_image(256, 256), mpp)
    with open_slide(path) as slide, pytest.raises(SlidebagError, match=rf"a\.tif .*{cause}.*`mpp` column"):
        slide.read_tiles([(0, 0)], 0.5, 64)
    with open_slide(path, mpp=0.5) as slide:
        assert slide.read_tiles([(0, 0)], 0.5, 64).shape == (1, 64, 64, 3)


@pytest.mark.parametrize("kept", [0, 3, 100, 0.3, 0.7, 0.99])
def test_a_cut_off_file_is_refused_by_name(tmp_path, kept):
    path = write_slide(tmp_path / "a.tif", tissue_image(1024, 1024))
    content = path.read_bytes()
    path.write_bytes(content[: kept if isinstance(kept, int) else int(kept * len(content))])
    with pytest.raises(SlidebagError, match=r"a\.tif is (truncated|not a readable slide)"):
        open_slide(path)
