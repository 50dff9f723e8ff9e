"""Tissue of any stain gets tiles, marks do not, and losses are told. Regions and counts are model-labelled."""

import numpy as np
import pytest
from helpers import GLASS, PINK, write_slide
from PIL import Image, ImageDraw, ImageFilter

from slidebag import SlidebagError, open_slide
from slidebag.slides.grid import Grid, lay_tiles
from slidebag.slides.outliers import outliers
from slidebag.slides.overview import read_overview
from slidebag.store.specs import Tiling

# Optical densities of red, green and blue.
STAINS = {
    "H&E": (0.35, 0.9, 0.45),
    "red eosin": (0.08, 0.8, 0.6),
    "counterstain": (0.16, 0.13, 0.07),
    "DAB": (0.5, 0.8, 1.1),
    "Giemsa": (1.5, 0.9, 0.25),
    "light green": (0.9, 0.3, 0.5),
    "silver": (1.2, 1.2, 1.2),
}
PENS = {
    "blue": (1.9, 1.2, 0.2),
    "green": (1.9, 0.45, 0.7),
    "black": (1.8, 1.8, 1.8),
    "pale red": (0.02, 0.45, 0.35),
}
SECTION = {(x, y) for x in range(2, 22) for y in range(2, 14)}


def section(stain, seed=0):
    """The densities of an overview of 24 by 28 tiles, with tissue on those of SECTION."""
    density = np.zeros((448, 384, 3))
    density[32:224, 32:352] = np.random.default_rng(seed).lognormal(0, 0.25, (192, 320, 1)) * STAINS[stain]
    return density


def stroke(pen, points=(30, 300, 190, 380, 350, 310), width=36):
    line = Image.new("L", (384, 448))
    ImageDraw.Draw(line).line(points, 255, width, "curve")
    return np.asarray(line.filter(ImageFilter.GaussianBlur(3)))[..., None] / 255 * PENS[pen]


def scanned(density, glass=GLASS):
    noise = np.random.default_rng(1).normal(0, 0.5, (*density.shape[:2], 1))
    return (np.exp(-density) * glass + noise).round().clip(0, 255).astype(np.uint8)


def places(grid):
    return set(map(tuple, (grid.coords // grid.footprint).tolist()))


@pytest.fixture
def lay(tmp_path):
    """Tiles of 16 px, the area of a default tile, on an overview that is taken to be at 8 µm/px."""

    def lay(pixels, tissue="solid", **options):
        with open_slide(write_slide(tmp_path / "a.tif", pixels, 8, (1,), compression="zlib")) as slide:
            return lay_tiles(slide, Tiling(mpp=4, size=32, tissue=tissue), **options)

    return lay


@pytest.fixture
def overview(data):
    return lambda name: np.asarray(Image.open(data / f"hard_cases/overviews/{name}.jpg").convert("RGB"))


def dark_tiles(pixels, side, level=0.93):
    """The whole tiles that are at least half darker than the glass."""
    grey = pixels.mean(axis=2)
    dark = grey < level * np.percentile(grey, 98)
    return {
        (x, y)
        for y, x in np.ndindex(*(int(length / side) for length in grey.shape))
        if dark[round(y * side) : round((y + 1) * side), round(x * side) : round((x + 1) * side)].mean() >= 0.5
    }


@pytest.mark.parametrize(
    ("name", "fewest", "share"),
    [
        ("kidney_pancytokeratin", 1300, 0.95),
        ("breast_ihc_counterstain", 550, 0.9),
        ("marrow_blue", 25, 0.9),
        ("he_dense_lymphoid", 16, 1),
    ],
)
def test_real_stains_keep_their_tissue(data, name, fewest, share):
    with open_slide(data / f"hard_cases/tissue/{name}.tif") as slide:
        grid, small = lay_tiles(slide, Tiling()), read_overview(slide, 8)
    tissue = dark_tiles(small.pixels, grid.footprint / small.downsample, 0.94)
    assert len(tissue) >= fewest
    assert len(tissue & places(grid)) >= share * len(tissue)
    assert grid.ink < 0.01


@pytest.mark.parametrize("name", ["plain", "yellow", "dim"])
def test_real_tissue_has_the_same_tiles_on_any_glass(data, name):
    with open_slide(data / "slides/cmu-1-small-region.svs") as slide:
        expected = places(lay_tiles(slide, Tiling()))
    with open_slide(data / f"hard_cases/tissue/glass_{name}.tif") as slide:
        assert len(places(lay_tiles(slide, Tiling())) ^ expected) <= 2
    assert len(expected) == 47


def test_real_pen_on_glass_fails_by_name(data):
    with (
        open_slide(data / "hard_cases/tissue/pen_on_glass.tif") as slide,
        pytest.raises(SlidebagError, match=r"pen_on_glass\.tif shows no tissue: 100% .* ink"),
    ):
        lay_tiles(slide, Tiling())


@pytest.mark.parametrize(
    ("name", "count"), [("he_kidney", 2387), ("he_tissue_microarray", 1715), ("he_very_pale", 402)]
)
def test_clean_h_and_e_keeps_its_tiles_so_that_features_stay_valid(lay, overview, name, count):
    grid = lay(overview(name))
    assert len(grid.coords) == count
    assert grid.ink < 0.001


# Boxes are left, top, right and bottom, in tiles.
@pytest.mark.parametrize(
    ("name", "tissue", "marks", "strays"),
    [
        ("he_coverslip_edge", [(10, 10, 50, 38)], [(0, 0, 10, 14), (0, 32, 3, 40)], 2),
        ("he_fatty_breast", [(0, 3, 77, 64)], [(20, 0, 77, 2), (0, 65, 77, 70)], 0),
        ("he_green_pen", [(18, 9, 40, 23)], [(8, 8, 13, 21), (45, 24, 51, 33)], 0),
        ("he_pale_red_pen", [(12, 10, 45, 43)], [(3, 14, 7, 39), (27, 4, 41, 8), (47, 23, 54, 42)], 10),
        ("he_red_pen", [(14, 4, 29, 28)], [(3, 10, 7, 21)], 0),
        ("ihc_coverslip_edge", [(34, 18, 58, 28), (62, 17, 74, 22)], [(0, 0, 93, 6), (0, 14, 38, 18)], 14),
    ],
)
def test_real_marks_are_left_and_the_tissue_beside_them_is_kept(lay, overview, name, tissue, marks, strays):
    def inside(tiles, boxes):
        return {(x, y) for x, y in tiles for x0, y0, x1, y1 in boxes if x0 <= x < x1 and y0 <= y < y1}

    pixels = overview(name)
    kept, wanted = places(lay(pixels)), inside(dark_tiles(pixels, 16, 0.85), tissue)
    assert len(wanted & kept) >= 0.99 * len(wanted) > 50
    assert len(inside(kept, marks)) <= strays


def test_real_lung_ihc_has_about_as_many_tiles_as_its_h_and_e(lay, overview):
    assert len(lay(overview("ihc_lung_cd31")).coords) == pytest.approx(1650, rel=0.1)


@pytest.mark.parametrize("stain", STAINS)
@pytest.mark.parametrize("glass", [GLASS, (255, 255, 255), (236, 228, 200), (205, 222, 240), (140, 140, 140)])
def test_any_stain_on_any_glass(lay, stain, glass):
    grid = lay(scanned(section(stain), glass))
    assert places(grid) == SECTION
    assert grid.ink == 0


@pytest.mark.parametrize("stain", STAINS)
def test_a_soft_scan_is_not_pen(lay, stain):
    image = Image.fromarray(scanned(section(stain)))
    assert places(lay(np.asarray(image.reduce(2).resize(image.size, Image.Resampling.BICUBIC)))) >= SECTION


@pytest.mark.parametrize("stain", ["H&E", "DAB", "Giemsa", "light green"])
def test_tissue_with_next_to_no_glass(lay, stain):
    assert len(lay(scanned(section(stain))[30:224, 32:352]).coords) == len(SECTION)


@pytest.mark.parametrize("unscanned", [0, 255])
def test_tinted_glass_beside_unscanned_area(lay, unscanned):
    pixels = scanned(section("DAB"), (236, 228, 200))
    pixels[290:] = unscanned
    grid = lay(pixels)
    assert (places(grid), grid.ink) == (SECTION, 0)


@pytest.mark.parametrize("stain", ["H&E", "counterstain", "Giemsa", "light green", "silver"])
@pytest.mark.parametrize("pen", PENS)
def test_pen_is_left_to_its_edges_even_in_the_colour_of_the_stain(lay, stain, pen):
    grid = lay(scanned(section(stain) + stroke(pen)))
    assert places(grid) == SECTION
    assert 0.15 < grid.ink < 0.25


def test_a_trichromes_blue_is_kept_beside_its_red(lay):
    density = section("H&E")
    density[:, 240:] = section("Giemsa")[:, 240:]
    assert places(lay(scanned(density))) == SECTION


@pytest.mark.parametrize(("stain", "pool"), [("H&E", (0.7, 0.3, 0.1)), ("red eosin", (0.04, 0.5, 0.4))])
def test_smooth_mucin_and_colloid_are_kept(lay, stain, pool):
    density = section(stain)
    density[80:176, 96:240] = pool
    if stain == "red eosin":
        density[120:128, 96:240] = 0  # colloid cracks, and so lies beside glass
    assert places(lay(scanned(density))) == SECTION


def test_cytology_leaves_only_black_pen(lay):
    smear = section("light green")
    assert places(lay(scanned(smear + stroke("black")), "cytology")) == SECTION
    assert places(lay(scanned(smear + stroke("green")), "cytology")) > SECTION


def test_the_picture_shows_tiles_glass_and_ink(lay, tmp_path):
    pixels = scanned(section("H&E") + stroke("blue"))
    lay(pixels, picture=tmp_path / "mask.png")
    mask = np.asarray(Image.open(tmp_path / "mask.png"))
    assert (mask[100, 100] == pixels[100, 100]).all()
    assert mask[250, 10].max() < 180
    assert mask[375, 190, :2].min() > 170 > 100 > mask[375, 190, 2]


def test_a_slide_that_is_mostly_ink_fails_by_name_and_has_its_picture(lay, tmp_path):
    density = section("H&E")
    density[64:] = density[:, 96:] = 0
    with pytest.raises(SlidebagError, match=r"a\.tif shows little tissue: 8\d% .* ink .*mask\.jpg.*tissue_outline"):
        lay(scanned(density + stroke("blue")), picture=tmp_path / "mask.jpg")
    assert (tmp_path / "mask.jpg").exists()


def test_scattered_cells_fail_as_solid_tissue_and_pass_as_cytology(lay):
    pixels = np.full((448, 384, 3), GLASS, np.uint8)
    pixels[4::16, 4::16] = pixels[5::16, 4::16] = pixels[4::16, 5::16] = pixels[:16, :16] = PINK
    with pytest.raises(SlidebagError, match=r"a\.tif has no tile on 89% of its stained area.*cytology"):
        lay(pixels)
    assert lay(pixels, "cytology").untiled == 0


@pytest.mark.parametrize("shape", [(9, 9), (17, 130), (65, 21)])
def test_tiny_and_odd_overviews(lay, shape):
    assert len(lay(np.full((*shape, 3), PINK, np.uint8)).coords)


def grid_of(tiles, ink=0.0, untiled=0.03):
    return Grid(np.zeros((tiles, 2), int), 256, 512, 0.5, ink, untiled)


def ordinary_cohort():
    """Sizes that vary tenfold, a tenth of the slides at 20x, and some pen."""
    rng = np.random.default_rng(0)
    return {
        f"s{number}": (
            grid_of(int(rng.lognormal(9, 0.7)), rng.choice([0, 0, 0, 0.1]), rng.uniform(0, 0.1)),
            rng.choice([0.226, 0.243, 0.253]) if number % 10 else 0.5,
        )
        for number in range(300)
    }


def test_ordinary_and_tiny_cohorts_have_no_outliers():
    assert outliers(ordinary_cohort()) == outliers({}) == {}
    assert outliers({"a": (grid_of(10), 0.25), "b": (grid_of(9000), 0.5)}) == {}
    assert outliers({f"s{number}": (grid_of(100 + (number == 0), ink=0.3), 0.25) for number in range(9)}) == {}


def test_outliers_are_named_with_their_reasons():
    odd = {"crumb": (grid_of(12), 0.25), "coarse": (grid_of(8000), 1.0), "inked": (grid_of(8000, 0.6, 0.4), 0.25)}
    found = outliers(ordinary_cohort() | odd)
    assert found.keys() == odd.keys()
    assert found["crumb"].startswith("12 tiles, against a median of ")
    assert found["coarse"].startswith("scanned at 1 µm/px")
    assert found["inked"] == "60% of what is on it was dropped as ink; 40% of its stained area has no tile"
    assert outliers({"inked": odd["inked"]}) == {"inked": found["inked"]}
