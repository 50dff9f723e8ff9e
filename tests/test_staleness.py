"""No stored result outlives what it was made from, whatever happens to the files and their dates."""

import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from helpers import (
    ENVIRONMENT,
    ROOT,
    SMALL_ENCODER,
    bag_config,
    build,
    command,
    planned,
    redone,
    small_config,
    snakemake,
    stored,
    write_bags,
    write_sheet,
)

import slidebag
from slidebag.encoders.base import ENCODERS
from slidebag.features.hdf5 import read_grid
from slidebag.files import load_about, load_arrays, save_arrays

TABLE = "results/tables/main.csv"


def bags():
    config = bag_config(test_fraction=0.3) | {"targets": None}
    config["experiments"]["ibmil"] = {"from": "base", "method": "ibmil", "clusters": 2, "seeds": 1}
    return config


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bags")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        write_sheet("samples.csv", write_bags(40))
        snakemake(bags(), TABLE, "results/models/ibmil")
    return folder


@pytest.fixture
def project(finished, here):
    shutil.copytree(finished, here, dirs_exist_ok=True)
    return bags()


def as_after_a_plain_copy():
    """Dates in the order that hides the most: tables and models last. Snakemake's hidden folder stays behind."""
    shutil.rmtree(".snakemake")
    for path in Path("results").rglob("*"):
        os.utime(path, (1e9, 1e9 + ("store" not in path.parts or "sections" in path.parts)))


def on_other_hardware(path):
    """Another model under the same key."""
    arrays = {name: array * np.float32(0.5) for name, array in load_arrays(path).items()}
    save_arrays(path, arrays, load_about(path))


def test_an_edit_that_was_only_dry_run_survives_a_copy(project):
    old = Path(TABLE).read_text()
    as_after_a_plain_copy()
    assert "Nothing to be done" in snakemake(project, TABLE)
    project["experiments"]["base"]["lr"] = 1e-4
    snakemake(project, TABLE, "--dry-run")
    as_after_a_plain_copy()
    snakemake(project, TABLE)
    assert Path(TABLE).read_text() != old


def test_a_run_that_another_job_rebuilt_redoes_its_children(project):
    on_other_hardware(next(Path("results/store/runs").glob("mean-seed0-*")))
    as_after_a_plain_copy()
    before, index = stored(), Path("results/models/ibmil/model.json").read_text()
    snakemake(project, TABLE, "results/models/ibmil")
    assert redone(before) == {"dictionaries": 1, "runs": 1, "predictions": 2}
    assert Path("results/models/ibmil/model.json").read_text() != index


def test_a_rebuilt_stage_2_redoes_stage_3_and_the_export_agrees_with_the_table(here, drawn, small_weights):
    write_sheet("samples.csv", drawn[:16])
    config = small_config(small_weights, main={"rows": ["stage3"]}) | {"targets": ["main", "stage3"]}
    config["experiments"]["baseline"]["seeds"] = 1
    build(config)
    on_other_hardware(next(Path("results/store/runs").glob("*finetune*")))
    before = stored()
    build(config)
    assert redone(before) == {"features": 16, "runs": 1, "predictions": 2}
    found = slidebag.load_model("results/models/stage3").predict(drawn[2]["path"]).probabilities["tumor"]
    assert found == pytest.approx(pd.read_csv("results/predictions/main.csv").p_tumor[0], abs=1e-5)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--forceall"], {"features": 40, "runs": 2, "predictions": 4}),
        (["--forcerun", "train"], {"runs": 2, "predictions": 4}),
    ],
    ids=["forceall", "forcerun"],
)
def test_forcing_recomputes(project, arguments, expected):
    before, table = stored(), Path(TABLE).read_text()
    snakemake(project, TABLE, *arguments)
    assert (redone(before), Path(TABLE).read_text()) == (expected, table)


def test_deleted_and_damaged_files_are_rebuilt(project):
    Path("results/predictions/main.csv").unlink()
    snakemake(project, TABLE)
    assert Path("results/predictions/main.csv").exists()
    lost, damaged = sorted(stored("predictions"))[0], next(Path("results/store/runs").glob("mean-seed1-*"))
    content = damaged.read_bytes()
    lost.unlink()
    damaged.write_bytes(content[:-64] + bytes(64))
    snakemake(project, TABLE)
    assert lost.exists() and damaged.read_bytes() == content


def test_new_code_makes_named_outputs_again_and_nothing_else(project, tmp_path_factory, monkeypatch):
    checkout = tmp_path_factory.mktemp("upgrade")
    for name in ("src", "workflow", "profiles", "config", "envs"):
        shutil.copytree(ROOT / name, checkout / name)
    shutil.copy(ROOT / "Snakefile", checkout)
    source = checkout / "src/slidebag/report/captions.py"
    source.write_text(source.read_text().replace("Mean ± standard", "Corrected: mean ± standard"))
    monkeypatch.setitem(ENVIRONMENT, "PYTHONPATH", str(checkout / "src"))
    before, exported = stored(), Path("results/models/ibmil/model.json").stat().st_mtime_ns
    snakemake(project, TABLE, "results/models/ibmil")
    assert "Corrected" in Path("results/tables/main.md").read_text()
    assert Path("results/models/ibmil/model.json").stat().st_mtime_ns > exported
    assert redone(before) == {}


def test_a_users_file_in_a_models_folder_is_not_deleted(project):
    Path("results/models/ibmil/card.md").write_text("mine")
    project["experiments"]["ibmil"]["clusters"] = 3
    Path("config.yaml").unlink()
    assert "would delete results/models/ibmil/card.md" in snakemake(project, "results/models/ibmil", ok=False)
    assert command("cat", "results/models/ibmil/card.md") == "mine"


def test_an_edit_inside_a_large_feature_file_changes_its_key(here):
    write_sheet("samples.csv", write_bags(40))

    def key(value):
        with h5py.File("bags/s000.h5", "w") as file:
            file["features"] = np.where(np.arange(200_000)[:, None] == 7000, value, np.zeros(8, "f4"))
        return planned(bag_config()).graph.cohort("own").samples[0].key

    assert key(0) == key(0) != key(1)


def test_a_built_in_encoders_definition_is_in_its_key(here, monkeypatch):
    def folder():
        config = {"cohorts": {"c": {"synthetic": {}}}, "experiments": {"e": {"encoder": "resnet50_trunc"}}}
        return planned(config).output("table", "experiments").task.cells[0].features

    first = folder()
    monkeypatch.setattr(ENCODERS["resnet50_trunc"], "without", None)
    assert folder() != first


def test_the_batch_size_has_no_say_in_a_bags_row_order(here, drawn, small_weights, monkeypatch):
    from helpers import cli

    options = *SMALL_ENCODER, "--weights", small_weights, "--mpp", 1, "--size", 32
    cli("encode", drawn[0]["path"], "--out", "usual", *options)
    monkeypatch.setattr("slidebag.features.tiles.BATCH_PIXELS", 9 * 32 * 32)
    cli("encode", drawn[0]["path"], "--out", "small", *options)
    assert np.array_equal(read_grid(Path("usual/s00.h5")).coords, read_grid(Path("small/s00.h5")).coords)
