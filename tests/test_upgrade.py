"""Results and models that the release of format 1 wrote open as they are. That release runs from git's history."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ENVIRONMENT, ROOT, build, cli, command, redone, small_config, snakemake, stored, write_sheet

import slidebag

FORMAT_1 = "f59b0d0"
METHODS = ["baseline", "ibmil", "stage2", "stage3"]


def config(weights):
    found = small_config(weights, main={"rows": METHODS}) | {"targets": ["main", *METHODS]}
    found["experiments"]["baseline"] |= {"seeds": 1, "decision": "youden"}
    return found


@pytest.fixture(scope="module")
def released(tmp_path_factory, drawn, small_weights):
    checkout, folder = tmp_path_factory.mktemp("released"), tmp_path_factory.mktemp("old")
    archive = subprocess.run(["git", "archive", FORMAT_1], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("this copy has no git history")
    subprocess.run(["tar", "-x"], cwd=checkout, input=archive.stdout, check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setitem(ENVIRONMENT, "PYTHONPATH", f"{checkout}/src:{checkout}/tests")
        write_sheet("samples.csv", drawn[:16])
        predict = ["predict", "results/models/baseline", str(drawn[2]["path"]), "--out", "out"]
        command("python", "-c", f"import helpers; helpers.build({config(small_weights)}); helpers.cli(*{predict})")
    return folder


@pytest.fixture
def old(released, here):
    shutil.copytree(released, here, dirs_exist_ok=True)
    return pd.read_csv("results/predictions/main.csv")


def test_nothing_is_encoded_or_trained_again_and_the_numbers_stay(old, small_weights):
    before = stored()
    snakemake(config(small_weights), "results/tables/main.csv", "results/models/stage3")
    assert set(redone(before)) <= {"tiles", "predictions"}
    pd.testing.assert_frame_equal(pd.read_csv("results/predictions/main.csv"), old, atol=1e-5)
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
