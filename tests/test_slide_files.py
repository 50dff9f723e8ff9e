"""Which files make a slide, what it is called, and what is passed over."""

import csv
import shutil
import sys
from pathlib import Path

import pydicom
import pytest
import yaml
from helpers import SMALL_ENCODER, cli, command, planned

from slidebag import SlidebagError, open_slide
from slidebag.commands.inputs import named_slides
from slidebag.naming import dicom
from slidebag.naming.slide_files import FEATURE_SUFFIXES, SLIDE_SUFFIXES, files_by_stem, slide_parts
from slidebag.store.fingerprints import slide_fingerprint

CASES = [f"case{number}" for number in range(6)]
LAYOUTS = {
    "as given": "{case}/{case}_level{level}.dcm",
    "one folder": "{case}_level{level}.dcm",
    "the same names in each folder": "{case}/{level}.DCM",
    "no extension": "{case}/IM_000{level}",
    "the same folder names": "{case}/DICOM/{case}-{level}.dcm",
}


@pytest.fixture
def source(data):
    return data / "hard_cases/formats/dicom_series"


def lay_out(source, pattern):
    files = {case: [Path("slides", pattern.format(case=case, level=level)) for level in range(3)] for case in CASES}
    for case, paths in files.items():
        for level, path in enumerate(paths):
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / f"slides/{case}/{case}_level{level}.dcm", path)
    return files


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_series_is_one_slide_whatever_its_files_are_called(source, here, capsys, layout):
    files = lay_out(source, LAYOUTS[layout])
    found = files_by_stem(Path("slides"), SLIDE_SUFFIXES)
    for case, paths in files.items():
        assert all(slide_parts(path) == paths for path in paths)
        assert slide_fingerprint(paths[2]) == slide_fingerprint(source / f"slides/{case}/{case}_level1.dcm")
        assert found[case] == found[dicom.header(paths[0]).series] == paths[:1]
        assert found[paths[1].stem].count(paths[0]) == 1
        with open_slide(paths[2]) as slide:
            assert len(slide.levels) == 3
    expected = {case: paths[0] for case, paths in files.items()}
    assert named_slides([Path("slides")]) == expected
    assert named_slides([path for paths in files.values() for path in paths[1:]]) == expected
    assert not capsys.readouterr().out


def test_a_series_listed_twice_is_an_error(source, here):
    shutil.copytree(source / "slides", "slides")
    shutil.copyfile(source / "samples.csv", "samples.csv")
    with pytest.raises(SlidebagError, match="case0_level0, case0_level1, case0_level2 have the same file content"):
        planned(yaml.safe_load((source / "config.yaml").read_text()) | {"tables": {"t": {"rows": ["baseline"]}}})


def test_init_gives_each_series_a_row_and_an_id(source, here):
    lay_out(source, LAYOUTS["the same names in each folder"])
    cli("init", "--slides", "slides")
    rows = list(csv.DictReader(Path("samples.csv").read_text().splitlines()))
    assert [(row["slide_id"], row["path"]) for row in rows] == [(case, f"./slides/{case}/0.DCM") for case in CASES]


def test_a_series_is_followed_as_its_files_change(source, here):
    files = lay_out(source, LAYOUTS["one folder"])
    first, second = files["case0"], files["case1"]
    assert slide_parts(first[0]) == first
    shutil.copyfile(second[2], first[2])
    assert slide_parts(first[0]) == first[:2]
    first[1].unlink()
    assert slide_parts(first[0]) == first[:1]


def test_each_header_is_read_once(source, here, monkeypatch):
    files, reads, original = lay_out(source, LAYOUTS["one folder"]), [], pydicom.filereader.read_partial
    monkeypatch.setattr(pydicom.filereader, "read_partial", lambda *a, **k: reads.append(1) or original(*a, **k))
    for path in [path for paths in files.values() for path in paths] * 3:
        slide_parts(path)
    assert len(reads) == 18


def test_other_dicom_is_passed_over_and_a_damaged_file_is_not(source, here, capsys):
    files = lay_out(source, LAYOUTS["one folder"])
    report = pydicom.dcmread(files["case0"][2])
    report.file_meta.MediaStorageSOPClassUID = report.SOPClassUID = pydicom.uid.SegmentationStorage
    report.save_as("slides/segments.dcm")
    Path("slides/cut.dcm").write_bytes(files["case0"][0].read_bytes()[:200])
    assert list(named_slides([Path("slides")])) == [*CASES, "cut"]
    assert capsys.readouterr().out == "Passed over: slides/segments.dcm is not a slide.\n"


def test_each_file_passed_over_is_named(here, capsys):
    slides = ["a.btf", "b.ome.btf", "c.qptiff", "d.mrxs"]
    others = ["e.vsi", "f.isyntax", "g.sdpc", "h.kfb", "notes.txt", "deep/i.png", "j.h5"]
    for name in [*slides, *others, "d/Data0000.dat", "d/Slidedat.ini", ".DS_Store"]:
        Path("slides", name).parent.mkdir(parents=True, exist_ok=True)
        Path("slides", name).touch()
    Path("slides/deep/loop").symlink_to("..")
    assert list(named_slides([Path("slides")])) == list("abcd")
    lines = capsys.readouterr().out.splitlines()
    assert sorted(line.split()[2] for line in lines) == sorted(f"slides/{name}" for name in others)
    assert sum("Convert it" in line for line in lines) == 4
    assert slide_parts(Path("slides/d.mrxs")) == [Path("slides/d.mrxs"), Path("slides/d/Data0000.dat")]
    assert files_by_stem(Path("slides"), FEATURE_SUFFIXES) == {"j": [Path("slides/j.h5")]}


def test_a_folder_of_unreadable_slides_names_their_converter(here):
    Path("a.vsi").touch()
    with pytest.raises(SlidebagError, match=r"a\.vsi .*bioformats2raw"):
        cli("init", "--slides", ".")


def test_other_formats_do_not_import_the_dicom_reader(here):
    for name in ("a.svs", "README"):
        Path(name).write_bytes(bytes(200))
    script = (
        "import sys; from pathlib import Path; from slidebag.naming.slide_files import *;"
        "print(list(files_by_stem(Path(), SLIDE_SUFFIXES)), *slide_parts(Path('a.svs')), 'pydicom' in sys.modules)"
    )
    assert command(sys.executable, "-c", script).strip() == "['a'] a.svs False"


def test_encode_writes_one_file_a_series(source, here, small_weights):
    files = lay_out(source, LAYOUTS["no extension"])
    options = "--out", "out", *SMALL_ENCODER, "--weights", small_weights
    cli("encode", "slides/case0", *files["case1"], *options)
    assert sorted(path.name for path in Path("out").glob("*.h5")) == ["case0.h5", "case1.h5"]
