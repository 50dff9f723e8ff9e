import json
import tracemalloc

import imagecodecs
import numpy as np
import pytest
import tifffile
from helpers import GLASS, PINK, tissue_image, write_slide
from PIL import Image

from slidebag import SlidebagError, open_slide
from slidebag.slides.annotations import read_outline, touched
from slidebag.slides.grid import lay_tiles
from slidebag.slides.tissue import find_tissue
from slidebag.store.specs import Tiling

TILING = Tiling(mpp=0.5, size=128)


def glass(colour=GLASS):
    return np.full((1024, 1024, 3), colour, np.uint8)


def cells(tmp_path, image, tiling=TILING, **options):
    with open_slide(write_slide(tmp_path / "a.tif", image, factors=(1, 4))) as slide:
        return {(x, y) for x, y in (lay_tiles(slide, tiling, **options).coords // 128).tolist()}


@pytest.mark.parametrize("background", [GLASS, (255, 255, 255), (222, 226, 216)])
def test_pale_tissue_and_fragments_are_kept_and_ink_and_black_are_not(tmp_path, background):
    image = glass(background)
    image[:128, :128] = (110, 50, 140)
    image[:128, 128:256] = np.array(background) * (0.98, 0.89, 0.94)
    image[420:470, 420:470] = PINK
    for column, ink in enumerate([(30, 130, 100), (30, 60, 180), (50, 50, 55), (210, 20, 35), (0, 0, 0)]):
        image[768:896, 128 * column : 128 * (column + 1)] = ink
    assert cells(tmp_path, image, picture=tmp_path / "mask.jpg") == {(0, 0), (1, 0), (3, 3)}
    mask = np.asarray(Image.open(tmp_path / "mask.jpg").resize((8, 8), Image.Resampling.BOX)).mean(axis=2)
    assert mask[0, 1] > mask[0, 5] + 30  # pale tissue is shown as it is, and glass dimmed


def test_real_green_ink(data):
    masks = find_tissue(np.asarray(Image.open(data / "thumbnails/tcga-green-pen.png").convert("RGB")), False)
    assert masks.ink[450:600, 190:280].mean() > 0.9
    assert masks.tissue[:, 550:].mean() > 0.9


def test_transparent_areas_are_white_background(tmp_path):
    image = np.zeros((512, 512, 4), np.uint8)
    image[:256, :256] = (*PINK, 255)
    path = write_slide(tmp_path / "a.tif", image, factors=(1,), compression="zlib", extrasamples=["unassalpha"])
    with open_slide(path) as slide:
        assert len(lay_tiles(slide, TILING).coords) == 4
        assert (slide.read_tiles([(256, 256)], 0.5, 128) == 255).all()


def test_cytology_keeps_single_cells_of_any_colour(tmp_path):
    image = glass()
    image[180:200, 180:200], image[700:720, 560:580] = (90, 170, 180), PINK
    assert cells(tmp_path, image, TILING.but(tissue="cytology")) == {(1, 1), (4, 5)}


def test_overlap_sets_the_stride_from_the_origin(tmp_path):
    with open_slide(write_slide(tmp_path / "a.tif", tissue_image(1024, 1400), 0.25)) as slide:
        grid = lay_tiles(slide, Tiling(mpp=0.5, size=256, overlap=25))
    assert sorted(set(grid.coords[:, 0])) == [0, 462, 924]
    assert (grid.footprint, grid.mpp) == (512, 0.5)


def test_blank_glass_and_fluorescence_are_errors(tmp_path, data):
    with pytest.raises(SlidebagError, match="shows no tissue"):
        cells(tmp_path, glass())
    with (
        open_slide(data / "slides/test3-DAPI-2-(387).ndpi") as slide,
        pytest.raises(SlidebagError, match="brightfield"),
    ):
        lay_tiles(slide, TILING)


def test_a_corrected_outline_replaces_detection(tmp_path):
    square = {"type": "Polygon", "coordinates": [[[128, 0], [384, 0], [384, 128], [128, 128], [128, 0]]]}
    (tmp_path / "a.geojson").write_text(json.dumps([{"type": "Feature", "geometry": square, "properties": {}}]))
    assert cells(tmp_path, tissue_image(1024, 1024), outline=tmp_path / "a.geojson") == {(1, 0), (2, 0)}
    assert read_outline(tmp_path / "a.geojson", offset=(10, 20)).bounds == (138, 20, 394, 148)


def test_a_huge_slide_with_one_level_takes_little_memory(tmp_path):
    blank, pink = (imagecodecs.jpeg_encode(np.full((512, 512, 3), each, np.uint8)) for each in (GLASS, PINK))
    tiles = (pink if number == 60 * 60 - 1 else blank for number in range(60 * 60))
    layout = {"shape": (30720, 30720, 3), "dtype": "uint8", "tile": (512, 512), "compression": "jpeg", "metadata": None}
    tifffile.imwrite(tmp_path / "a.tif", tiles, **layout)
    tracemalloc.start()
    with open_slide(tmp_path / "a.tif", mpp=0.25) as slide:
        assert lay_tiles(slide, Tiling()).coords.tolist() == [[30208, 30208]]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6  # the slide is 2,800 MB


def test_asap_holes_order_and_decimal_commas(tmp_path):
    def polygon(group, low, high):
        corners = [(0, low, low), (2, high, high), (1, high, low), (3, low, high)]
        points = "".join(f'<Coordinate Order="{order}" X="{x},0" Y="{y},0"/>' for order, x, y in corners)
        return f'<Annotation Type="Polygon" PartOfGroup="{group}"><Coordinates>{points}</Coordinates></Annotation>'

    shapes = polygon("_0", 0, 500) + polygon("_2", 100, 400) + polygon("Tumor", 200, 300)
    (tmp_path / "a.xml").write_text(f"<ASAP_Annotations><Annotations>{shapes}</Annotations></ASAP_Annotations>")
    outline = read_outline(tmp_path / "a.xml")
    assert outline.area == 500**2 - 300**2 + 100**2
    diagonal = np.array([[0, 0], [100, 100], [200, 200], [500, 500]])
    assert touched(outline, diagonal, 100).tolist() == [True, False, True, False]


def test_real_asap_files_and_a_file_that_is_none(data, tmp_path):
    assert read_outline(data / "metadata/asap/CMU-1_segmentation.xml").area > 0
    (tmp_path / "a.xml").write_text("<html>")
    with pytest.raises(SlidebagError, match=r"a\.xml cannot be read as an outline"):
        read_outline(tmp_path / "a.xml")
