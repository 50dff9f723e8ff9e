"""Exported files meet what each tool's loader requires, and nothing else is touched."""

import shutil
from itertools import groupby
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from helpers import GLASS, bag_config, built_in, small_config, tissue_image, write_bags, write_sheet, write_slide

from slidebag.commands.export import export_features
from slidebag.config.schema import load_config
from slidebag.errors import SlidebagError
from slidebag.features.hdf5 import read_features, read_grid
from slidebag.features.importing import read_foreign
from slidebag.files import load_about, load_arrays, save_arrays
from slidebag.graph.plan import Plan
from slidebag.graph.runs import Runs

OUT, JOB = Path("out"), Path("out/10x_64px_0px_overlap")
IDS = [f"slide {number}.A" for number in range(8)]
SPLITS = ["train"] * 4 + ["val"] * 2 + ["test"] * 2
# µm/px, and a tile's side at level 0. 1.02 µm/px is near enough to the 1.0 that is asked for; 0.8 is resampled.
SCANS = [(0.5, 128), (0.51, 128), (0.8, 80), (1.0, 64)] * 2
PATIENTS = ["p0", "p1", "p0", "p3", "p4", "p5", "p6", "p7"]


@pytest.fixture(scope="module")
def built(tmp_path_factory, small_weights):
    """Each slide's tissue is three tiles wide and two high, and starts two tiles from the left and one from the top."""
    folder, rows = tmp_path_factory.mktemp("scans"), []
    for number, (mpp, side) in enumerate(SCANS):
        image = np.full((5 * side, 7 * side, 3), GLASS, np.uint8)
        image[side : 3 * side, 2 * side : 5 * side] = tissue_image(2 * side, 3 * side, number)
        row = {"slide_id": IDS[number], "path": write_slide(folder / f"{number}.tif", image, mpp, factors=(1,))}
        rows.append(row | {"label": ("normal", "tumor")[number % 2], "patient_id": PATIENTS[number]})
        rows[-1]["split"] = SPLITS[number]
    config = small_config(small_weights, main={"rows": ["baseline", "stage3"]}) | {"targets": ["main"]}
    config["experiments"]["baseline"] |= {"seeds": 1, "epochs": 1}
    config["experiments"]["stage2"]["epochs"] = 1
    return built_in(tmp_path_factory.mktemp("project"), rows, config), rows, config


class Project:
    """A copy of the built one. Changes to its `rows` and `config` hold from the next export on."""

    def __init__(self, rows, config):
        self.rows, self.config = [dict(row) for row in rows], yaml.safe_load(yaml.safe_dump(config))

    def export(self, tool, experiment="baseline", out=OUT, seed=None, fold=None):
        write_sheet("samples.csv", self.rows)
        Path("config.yaml").write_text(yaml.safe_dump(self.config))
        export_features(Path("config.yaml"), experiment, tool, out, seed, fold)

    def stored(self, experiment="baseline"):
        plan = Plan(load_config(self.config))
        runs = Runs(plan.graph, plan.experiments[experiment])
        return {sample.id: runs.runs[0, 0].scored_features.path(sample.key) for sample in runs.cohort.samples}


@pytest.fixture
def project(built, here):
    folder, rows, config = built
    shutil.copytree(folder, here, dirs_exist_ok=True)
    return Project(rows, config)


def files(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in Path(folder).rglob("*") if path.is_file()}


def test_clam_finds_a_tensor_and_a_bag_for_each_row_of_its_table(project):
    project.export("clam")
    table, stored = pd.read_csv(OUT / "labels.csv"), project.stored()
    assert list(table) == ["case_id", "slide_id", "label"]
    assert table.values.tolist() == [[row["patient_id"], row["slide_id"], row["label"]] for row in project.rows]
    for name in table.slide_id:
        tensor = torch.load(OUT / f"pt_files/{name}.pt", weights_only=True)
        assert type(tensor) is torch.Tensor and tensor.dtype == torch.float32
        assert np.array_equal(tensor, read_features(stored[name]))
        with h5py.File(OUT / f"h5_files/{name}.h5") as file:
            assert np.array_equal(file["features"], tensor)
            assert np.array_equal(file["coords"], read_grid(stored[name]).coords)


def test_trident_finds_features_and_can_cut_the_same_tiles_again(project):
    project.export("trident")
    for name, (_, side) in zip(IDS, SCANS, strict=True):
        with (
            h5py.File(JOB / f"features_test_resnet/{name}.h5") as bag,
            h5py.File(JOB / f"patches/{name}_patches.h5") as patches,
        ):
            coords, about = bag["coords"][:], dict(bag["coords"].attrs)
            assert np.array_equal(patches["coords"], coords) and dict(patches["coords"].attrs) == about
            assert len(bag["features"]) == len(coords) and coords.dtype == np.int64
        assert set(map(tuple, coords.tolist())) == {(x * side, y * side) for x in (2, 3, 4) for y in (1, 2)}
        assert (about["patch_size"], about["patch_size_level0"], about["target_magnification"]) == (64, side, 10)
        assert about["patch_size"] * about["level0_magnification"] / about["target_magnification"] == side


def test_stamp_gets_feats_and_coordinates_in_micrometres(project):
    project.export("stamp")
    stored = project.stored()
    for name, (mpp, side) in zip(IDS, SCANS, strict=True):
        with h5py.File(OUT / f"features/{name}.h5") as file:
            feats, coords, about = file["feats"][:], file["coords"][:], dict(file.attrs)
        assert (about["feat_type"], about["unit"], about["tile_size_px"]) == ("tile", "um", 64)
        assert "stamp_version" not in about and len(feats) == len(coords)
        assert about["tile_size_um"] == pytest.approx(side * mpp)
        corners = np.array([(x, y) for x in (2, 3, 4) for y in (1, 2)]) * side * mpp
        assert np.allclose(sorted(coords.tolist()), corners)
        assert np.allclose(coords, read_grid(stored[name]).coords * mpp)  # row for row


def test_stamps_tables_name_each_patient_once_and_keep_their_slides_together(project):
    project.export("stamp")
    slides, clini = (pd.read_csv(OUT / name, dtype=str) for name in ("slide.csv", "clini.csv"))
    assert sorted(slides.FILENAME) == sorted(path.name for path in (OUT / "features").iterdir())
    assert dict(zip(slides.FILENAME, slides.PATIENT, strict=True)) == {
        f"{row['slide_id']}.h5": row["patient_id"] for row in project.rows
    }
    assert [patient for patient, _ in groupby(slides.PATIENT)] == list(clini.PATIENT) == sorted(set(PATIENTS))
    assert dict(clini.values) == {row["patient_id"]: row["label"] for row in project.rows}


def test_a_patient_with_two_labels_gets_neither_in_stamp(project, capsys):
    project.rows[1]["patient_id"] = "p0"
    project.export("stamp")
    assert "the slides of p0 have several" in capsys.readouterr().out
    assert "\np0,\n" in (OUT / "clini.csv").read_text()


def test_cells_that_a_tool_would_misread_are_named(project, capsys):
    for number, row in enumerate(project.rows):
        row["slide_id"] = f"{number:03}"
    project.export("clam")
    assert "CLAM will read `000` as `0`, `001` as `1`" in capsys.readouterr().out
    project.rows[0]["slide_id"] = "=1+1"
    project.export("stamp")
    assert "STAMP will read `=1+1.h5` as `'=1+1.h5`. Rename" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("tool", "patterns"),
    [
        ("clam", ["pt_files/{}.pt", "h5_files/{}.h5"]),
        ("trident", ["*/features_*/{}.h5"]),
        ("stamp", ["features/{}.h5"]),
    ],
)
def test_features_read_back_exactly_and_a_second_export_only_fills_gaps(project, tool, patterns):
    stored = project.stored()
    with h5py.File(stored[IDS[0]], "r+") as file:
        file["features"][0, 0] = 1e6  # beyond float16
    before = files("results")
    project.export(tool)
    for name, path in stored.items():
        for pattern in patterns:
            [exported] = OUT.glob(pattern.format(name))
            assert np.array_equal(read_foreign(exported), read_features(path))
    first = files(OUT)
    exported.unlink()
    project.export(tool)
    second = files(OUT)
    assert second.pop(exported)[0] == first.pop(exported)[0]
    assert second == first and files("results") == before


@pytest.mark.parametrize("name", ["labels.csv", f"pt_files/{IDS[5]}.pt"])
def test_someone_elses_file_stops_the_export_before_anything_is_written(project, name):
    (OUT / name).parent.mkdir(parents=True)
    (OUT / name).write_text("mine")
    before = files(OUT)
    with pytest.raises(SlidebagError, match=f"{name}: already there"):
        project.export("clam")
    assert files(OUT) == before


def test_other_features_do_not_replace_or_join_an_export(project):
    project.export("stamp")
    (OUT / f"features/{IDS[0]}.h5").unlink()
    before = files(OUT)
    with pytest.raises(SlidebagError, match="already there"):
        project.export("stamp", "stage3")
    assert files(OUT) == before


def test_fine_tuned_features_say_what_their_encoder_has_seen(project, capsys):
    project.config["experiments"]["baseline"]["seeds"] = 2
    project.export("trident", "stage3", seed=0)
    assert "The encoder was trained on the training slides of fold 0" in capsys.readouterr().out
    split = pd.read_csv(OUT / "split.csv")
    assert dict(zip(split.slide_id, split.split, strict=True)) == dict(zip(IDS, SPLITS, strict=True))
    exported = read_foreign(JOB / f"features_test_resnet-tuned/{IDS[0]}.h5")
    assert np.array_equal(exported, read_features(project.stored("stage3")[IDS[0]]))
    assert not np.array_equal(exported, read_features(project.stored()[IDS[0]]))
    project.export("trident", "stage2")
    assert "from before this experiment's fine-tuning" in capsys.readouterr().out


def test_runs_with_different_features_must_be_chosen_between(project):
    project.config["experiments"]["baseline"]["seeds"] = [0, 3]
    with pytest.raises(SlidebagError, match=r"Choose one with --seed \(0, 3\)\.$"):
        project.export("clam", "stage3")
    with pytest.raises(SlidebagError, match=r"no run .* --fold \(0\) and --seed \(0, 3\)"):
        project.export("clam", "stage3", seed=1)
    project.config["cohorts"]["own"]["folds"] = 2
    for row in project.rows:
        row.pop("split")
        row["patient_id"] = row["slide_id"]
    with pytest.raises(SlidebagError, match=r"Choose one with --fold \(0, 1\) and --seed \(0, 3\)"):
        project.export("clam", "stage3")
    project.config["experiments"]["learned"] = project.config["experiments"]["baseline"] | {"stain": "cagan"}
    with pytest.raises(SlidebagError, match=r"Choose one with --fold \(0, 1\)\.$"):
        project.export("clam", "learned")
    assert not OUT.exists()
    project.export("clam")  # a frozen encoder's are the same in every run


def test_missing_and_damaged_features_are_named(project):
    stored = project.stored()
    stored[IDS[1]].unlink()
    stored[IDS[6]].write_bytes(b"cut short")
    with pytest.raises(SlidebagError, match=f"2 of 8 slides: {IDS[1]}, {IDS[6]}. .*`slidebag run`"):
        project.export("stamp")
    assert not OUT.exists() and not stored[IDS[1]].exists()
    for row in project.rows:
        row["fold_0"] = row.pop("split")
    project.rows[1]["fold_0"] = ""
    with pytest.raises(SlidebagError, match=f"No fold uses {IDS[1]}: "):
        project.export("stamp")


def test_unsound_features_are_refused(project):
    path = project.stored()[IDS[2]]
    with h5py.File(path, "r+") as file:
        file["features"][0, 0] = np.inf
    with pytest.raises(SlidebagError, match=f"{IDS[2]}.* NaN or infinite"):
        project.export("stamp")
    assert not (OUT / f"features/{IDS[2]}.h5").exists()
    with h5py.File(path, "r+") as file:
        file.attrs["weights_sha256"] = "earlier"
    with pytest.raises(SlidebagError, match="only partly encoded"):
        project.export("stamp")
    for run in Path("results/store/runs").glob("*.safetensors"):
        save_arrays(run, load_arrays(run), load_about(run) | {"diverged": True})
    with pytest.raises(SlidebagError, match="diverged"):
        project.export("stamp", "stage3")


@pytest.mark.parametrize(
    ("name", "cause"), [("../up", "cannot be a file name"), ("é" * 130, "240 bytes"), (IDS[1].upper(), "letter case")]
)
def test_ids_that_cannot_name_a_file_of_their_own_are_refused(project, name, cause):
    project.rows[0]["slide_id"] = name
    with pytest.raises(SlidebagError, match=f"samples.csv: .*{cause}"):
        project.export("clam")
    assert not OUT.exists()


def test_excluded_slides_are_named(project, capsys):
    project.config["cohorts"]["own"]["exclude"] = [IDS[2]]
    project.export("stamp")
    assert f"leaves these slides out of own: {IDS[2]}" in capsys.readouterr().out
    assert len(list(OUT.glob("features/*"))) == 7


def test_wrong_arguments_and_imported_features_are_refused(project):
    for arguments, message in [
        (["stmp"], "Did you mean 'stamp'"),
        (["clam", "basline"], "Did you mean 'baseline'"),
        (["clam", "baseline", Path("samples.csv")], "a folder of its own"),
        (["clam", "baseline", Path("results/store/features")], "a folder of its own"),
    ]:
        with pytest.raises(SlidebagError, match=message):
            project.export(*arguments)
    with pytest.raises(SlidebagError, match=r"imported features.* files in bags"):
        Project(write_bags(12), bag_config()).export("stamp", "base")
