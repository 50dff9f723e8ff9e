"""Which outlined regions are lesion, and which are tissue."""

import json
from math import pi
from xml.etree import ElementTree

import pytest
import shapely

from slidebag import SlidebagError
from slidebag.slides.annotations import read_lesions, read_outline

TUMOR, INSIDE, APART = shapely.box(0, 0, 100, 100), shapely.box(10, 10, 20, 20), shapely.box(200, 0, 220, 20)


def geojson(folder, *regions):
    def feature(name, area):
        classification = {"classification": {"names" if isinstance(name, list) else "name": name}} if name else {}
        return {"type": "Feature", "geometry": area.__geo_interface__, "properties": classification}

    (folder / "a.geojson").write_text(json.dumps({"features": [feature(*region) for region in regions]}))
    return folder / "a.geojson"


def imagescope(folder, **layers):
    """Each region is its attributes and its vertices."""

    def region(attributes, points):
        vertices = "".join(f'<Vertex X="{x}" Y="{y}"/>' for x, y in getattr(points, "coords", points))
        return f"<Region {attributes}><Vertices>{vertices}</Vertices></Region>"

    text = ""
    for name, regions in layers.items():
        drawn = "".join(region(*each) for each in regions)
        text += f'<Annotation Name="{name.strip("_")}"><Regions>{drawn}</Regions></Annotation>'
    (folder / "a.xml").write_text(f"<Annotations>{text}</Annotations>")
    return folder / "a.xml"


@pytest.mark.parametrize(
    "name",
    [
        *(None, "None", "_0", "_1", "Tumor", "tumour ", "Tumor2", "metastases", "malignant", "Synthetic lesion"),
        *("Positive", "Invasive ductal carcinoma", "Tumor region", "Tumor: Positive", "Gleason 4", "gleason_4"),
        *(["Tumor", "Negative"], ["Tumor", "2+"], ["Tumor", "Invasive"], ["Gleason 4", "Positive"]),
    ],
    ids=str,
)
def test_what_counts_as_lesion(tmp_path, capsys, name):
    assert read_lesions(geojson(tmp_path, (name, TUMOR)), (5, 7), "Gleason 4").bounds == (5, 7, 105, 107)
    assert not capsys.readouterr().err


@pytest.mark.parametrize("name", ["_2", "Exclusion", "normal", "Negative", "Ignore*", ["Stroma", "Positive"]], ids=str)
def test_what_is_cut_out(tmp_path, name):
    path = geojson(tmp_path, ("Tumor", TUMOR), (name, INSIDE), (name, APART))
    assert read_lesions(path, label="normal").equals(TUMOR - INSIDE)


@pytest.mark.parametrize(
    "name", ["Region*", "Immune cells", ["Immune cells", "Positive"], "Necrosis", "Other", "Tissue", "Mine*"], ids=str
)
def test_what_neither_counts_nor_cuts_is_still_tissue(tmp_path, capsys, name):
    path = geojson(tmp_path, ("Tumor", TUMOR), (name, INSIDE), (name, APART))
    assert read_lesions(path).equals(TUMOR)
    assert read_outline(path).equals(TUMOR | APART)
    assert read_lesions(geojson(tmp_path, (name, APART))).is_empty
    assert not capsys.readouterr().err


@pytest.mark.parametrize("name", ["Gleason 4", "Non-tumor", "nontumor", "Tumor bed", "Tumor: Stroma", "Tumor necrosis"])
def test_a_class_in_doubt_is_never_passed_over_silently(tmp_path, capsys, name):
    assert read_lesions(geojson(tmp_path, ("Tumor", TUMOR), (name, APART)), label="tumor").equals(TUMOR)
    assert f"not counted as lesion: '{name}'" in capsys.readouterr().err
    with pytest.raises(SlidebagError, match=rf"a\.geojson names no lesion, but has '{name}'"):
        read_lesions(geojson(tmp_path, (name, APART)), label="tumor")


def test_an_asap_group_takes_its_meaning_from_the_group_around_it(tmp_path):
    def polygon(group, area):
        points = "".join(f'<Coordinate Order="{n}" X="{x}" Y="{y}"/>' for n, (x, y) in enumerate(area.exterior.coords))
        return f'<Annotation PartOfGroup="{group}"><Coordinates>{points}</Coordinates></Annotation>'

    shapes = polygon("left", TUMOR) + polygon("Exclusion", INSIDE) + polygon("Annotation Group 0", APART)
    groups = '<Group Name="left" PartOfGroup="Tumor"/><Group Name="Exclusion" PartOfGroup="Tumor"/>'
    (tmp_path / "a.xml").write_text(f"<ASAP_Annotations>{shapes}{groups}</ASAP_Annotations>")
    assert read_lesions(tmp_path / "a.xml", (50, 50)).equals(TUMOR - INSIDE | APART)


def test_real_imagescope_regions_have_the_areas_that_it_states(data):
    path = data / "hard_cases/formats/imagescope.xml"
    regions = list(ElementTree.parse(path).iter("Region"))
    drawn = [shapely.Polygon([(float(v.get("X")), float(v.get("Y"))) for v in each.iter("Vertex")]) for each in regions]
    assert [each.area for each in drawn] == pytest.approx([float(each.get("Area")) for each in regions], rel=0.01)
    expected = shapely.union_all([each.buffer(0) for each in drawn]).area
    assert read_lesions(path).area == read_outline(path).area == pytest.approx(expected, rel=0.001)


def test_imagescope_negative_regions_cut_their_own_layer(tmp_path):
    tumor, hole = ('Type="0"', TUMOR.exterior), ('Type="0" NegativeROA="1"', INSIDE.exterior)
    for layers in ({"_": [tumor, hole]}, {"Tumor": [tumor], "_": [hole]}):
        path = imagescope(tmp_path, **layers)
        assert read_lesions(path, (50, 50)).equals(TUMOR - INSIDE)
        assert read_outline(path).equals(TUMOR - INSIDE)
    assert read_lesions(imagescope(tmp_path, Tumor=[tumor], Tissue=[tumor, hole])).equals(TUMOR)


def test_imagescope_ellipses_rulers_and_texts(tmp_path):
    ellipse, ruler = ('Type="2" Text="1"', [(400, 40), (300, 0)]), ('Type="4"', [(0, 0), (900, 900)])
    path = imagescope(tmp_path, _=[ellipse, ruler, ('Type="1" Text="Stroma"', APART.exterior)])
    assert read_lesions(path).area == pytest.approx(pi * 50 * 20, rel=0.001)
    assert read_lesions(path).bounds == pytest.approx((300, 0, 400, 40))
