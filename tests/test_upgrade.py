"""Results and models that the release of format 1 wrote open as they are. That release runs from git's history."""

import shutil
import subprocess
from copy import deepcopy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ENVIRONMENT, ROOT, build, cli, command, redone, small_config, snakemake, stored, write_sheet

import slidebag
from slidebag.features.hdf5 import read_about

FORMAT_1 = "f59b0d0"
METHODS = ["baseline", "ibmil", "stage2", "stage3"]


def config(weights):
    found = small_config(weights, main={"rows": METHODS}) | {"targets": ["main", *METHODS]}
    found["experiments"]["baseline"] |= {"seeds": 1, "decision": "youden"}
    return found


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    archive = subprocess.run(["git", "archive", FORMAT_1], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("this copy has no git history")
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    return folder


@pytest.fixture(scope="module")
def released(checkout, tmp_path_factory, drawn, small_weights):
    folder = tmp_path_factory.mktemp("old")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        write_sheet("samples.csv", drawn[:16])
        predict = ["predict", "results/models/baseline", str(drawn[2]["path"]), "--out", "out"]
        as_released(
            checkout, f"helpers.build({before_the_upgrade_step(config(small_weights))}); helpers.cli(*{predict})"
        )
    return folder


@pytest.fixture
def old(released, here):
    shutil.copytree(released, here, dirs_exist_ok=True)
    return pd.read_csv("results/predictions/main.csv")


def test_nothing_is_encoded_or_trained_again_and_the_numbers_stay(old, small_weights):
    before = stored()
    snakemake(config(small_weights), "results/tables/main.csv", "results/models/stage3")
    assert set(redone(before)) <= {"tiles", "predictions"}
    pd.testing.assert_frame_equal(pd.read_csv("results/predictions/main.csv")[old.columns], old, atol=1e-5)
    assert "Sensitivity" in Path("results/tables/main.md").read_text()


def test_old_children_do_not_outlive_a_parent_that_is_written_again(old, small_weights):
    next(Path("results/store/runs").glob("clam_sb-seed0-*")).unlink()
    before = stored()
    build(config(small_weights) | {"tables": {"main": {"rows": ["ibmil"]}}, "targets": ["main"]})
    assert (redone(before)["dictionaries"], redone(before)["runs"]) == (1, 2)


@pytest.mark.parametrize("name", METHODS)
def test_an_old_model_predicts_as_it_did(old, drawn, name):
    found = slidebag.load_model(f"results/models/{name}").predict(drawn[2]["path"])
    (expected,) = old.query("experiment == @name and slide_id == 's02'").itertuples()
    np.testing.assert_allclose(found.probabilities["tumor"], expected.p_tumor, atol=1e-5)
    assert (found.label, found.training_slide) == (expected.prediction, None)


def test_an_old_table_of_predictions_is_added_to_and_keeps_its_slides(old, drawn):
    with pytest.raises(slidebag.SlidebagError, match="is not the slide 's02'"):
        cli("predict", "results/models/baseline", shutil.copy(drawn[3]["path"], "s02.tif"), "--out", "out")
    cli("predict", "results/models/baseline", drawn[2]["path"], drawn[3]["path"], "--out", "out")
    assert pd.read_csv("out/predictions.csv").slide_id.tolist() == ["s02", "s03"]


def before_the_upgrade_step(config):
    del config["experiments"]["baseline"]["normalization"]
    return config


def as_released(checkout, script):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(ENVIRONMENT, "PYTHONPATH", f"{checkout}/src:{checkout}/tests")
        command("python", "-c", f"import helpers; {script}")


def test_only_a_slide_whose_tiles_change_is_encoded_again(checkout, here, drawn, data, small_weights):
    """One slide is stained blue, and one is a DICOM series, which is now known by all its files."""
    series = data / "hard_cases/formats/dicom_series/slides/case0/case0_level0.dcm"
    paths = [data / "hard_cases/tissue/marrow_blue.tif", series, *(row["path"] for row in drawn[2:16])]
    write_sheet(
        "samples.csv", [row | {"path": path, "annotation": ""} for row, path in zip(drawn, paths, strict=False)]
    )
    small = config(small_weights) | {"tables": {"main": {"rows": ["baseline"]}}, "targets": ["main"]}
    as_released(checkout, f"helpers.build({before_the_upgrade_step(deepcopy(small))})")
    before = {path.read_bytes() for path in stored("features")}
    build(small)
    fresh = [read_about(path) for path in stored("features") if path.read_bytes() not in before]
    assert [each["slide"] for each in fresh] == ["marrow_blue.tif"]
