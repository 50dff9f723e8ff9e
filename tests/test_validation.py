"""A final model that is tested elsewhere: its operating point, its calibration, and slides that it does not know."""

import contextlib
import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from helpers import build, cli, planned, redone, stored, write_bags, write_sheet

import slidebag
from slidebag import SlidebagError
from slidebag.evaluation.familiarity import Familiar
from slidebag.files import load_arrays

SETTINGS = {"decision": {"sensitivity": 0.9}, "calibrate": True}


def config(rows=("final",), **settings):
    cohorts = {"own": {"samples": "own.csv", "features": "bags", "test_fraction": 0, "val_fraction": 0.4}}
    experiment = {"cohort": "own", "aggregator": "mean", "seeds": 2, "epochs": 2, "lr": 0.02}
    return {
        "cohorts": cohorts | {"other": {"samples": "other.csv", "features": "bags"}},
        "experiments": {"final": experiment | settings},
        "test_sets": {"external": {"cohort": "other"}},
        "tables": {"main": {"rows": list(rows), "test_sets": ["external"]}},
        "figures": {kind: {"kind": kind, "table": "main"} for kind in ("precision_recall", "reliability")},
        "targets": ["main", "final"],
    }


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """The positive class comes first in the alphabet. The last ten external slides are of something else."""
    with contextlib.chdir(folder := tmp_path_factory.mktemp("validation")):
        rows = [row | {"label": row["label"].replace("tumor", "metastasis")} for row in write_bags(140, signal=0.7)]
        for row in rows[130:]:
            with h5py.File(f"bags/{row['slide_id']}.h5", "r+") as file:
                file["features"][:, :4] += 2
        write_sheet("own.csv", rows[:100])
        write_sheet("other.csv", [row | {"patient_id": f"P{n // 2}"} for n, row in enumerate(rows[100:])])
        build(config(**SETTINGS) | {"targets": ["main", "final", "precision_recall", "reliability"]})
    return folder


@pytest.fixture
def project(finished, here):
    shutil.copytree(finished, here, dirs_exist_ok=True)


def predicted(names, *options):
    shutil.rmtree("out", ignore_errors=True)
    cli("predict", "results/models/final", *(f"bags/{name}.h5" for name in names), "--out=out", *options)
    return pd.read_csv("out/predictions.csv")


def test_the_wanted_sensitivity_is_the_positive_classs_on_validation_slides(project):
    split, runs = pd.read_csv("results/splits/own.csv"), pd.read_csv("results/validation/main.csv")
    assert split.fold_0.value_counts().to_dict() == {"train": 60, "val": 40}
    found = predicted(split.query("fold_0 == 'val'").slide_id).merge(split, on="slide_id")
    for rows in (found, *(own for _, own in runs.groupby("seed"))):
        assert (rows.query("label == 'metastasis'").prediction == "metastasis").mean() == 0.9
        assert rows.p_metastasis.mean() == pytest.approx(0.5, abs=1e-4)  # calibrated in the large
    threshold = slidebag.load_model("results/models/final").threshold
    assert (found.prediction == "metastasis").equals(found.p_metastasis >= threshold)
    assert pd.read_csv("results/tables/main.csv").ensemble_threshold[0] == pytest.approx(threshold, abs=1e-6)


def test_predict_gives_what_the_table_says_of_the_exported_model_and_of_unfamiliar_slides(project, capsys):
    table, expected = pd.read_csv("results/tables/main.csv"), pd.read_csv("results/ensembles/main.csv")
    found = predicted(expected.slide_id, "--patients=other.csv")
    columns = ["slide_id", "patient_id", "prediction", "p_metastasis", "distance", "unfamiliar"]
    pd.testing.assert_frame_equal(found[columns], expected[columns], rtol=1e-6)
    assert table.ensemble_accuracy[0] == (found.prediction == expected.label).mean()
    flagged = found.unfamiliar == "yes"
    assert (flagged[30:].all(), flagged[:30].sum() <= 1, table.unfamiliar[0]) == (True, True, flagged.mean())
    assert capsys.readouterr().out.count("unlike the training slides") == flagged.sum()
    assert "The exported model" in Path("results/tables/main.md").read_text()


def test_the_model_keeps_only_a_mean_and_a_spread_of_its_training_slides(project):
    names = pd.read_csv("results/splits/own.csv").query("fold_0 == 'train'").slide_id
    means = np.array([h5py.File(f"bags/{name}.h5")["features"][:].mean(0) for name in names])
    arrays = load_arrays(next(Path("results/models/final").glob("*-familiar.safetensors")))
    assert {name: array.shape for name, array in arrays.items()} == {"centre": (2, 8), "reach": (2, 8)}
    np.testing.assert_allclose(arrays["centre"][0], means.mean(0), atol=1e-6)


def test_other_operating_points_retrain_nothing_and_calibration_keeps_the_auc(project):
    before = stored()
    decisions = ["argmax", "youden", {"threshold": 0.3}]
    build(config([{"experiment": "final", "vary": {"decision": decisions, "calibrate": [False, True]}}]))
    assert redone(before) == {}
    table, runs = pd.read_csv("results/tables/main.csv"), pd.read_csv("results/predictions/main.csv")
    assert (table.auc.nunique(), table.brier.nunique()) == (1, 2)
    fixed = runs.query("decision == 'threshold 0.3'")
    assert (fixed.prediction == "metastasis").equals(fixed.p_metastasis >= 0.3)
    youden = runs.query("decision == 'youden' and not calibrate").groupby("seed")
    for _, own in youden:
        assert (
            own.query("prediction == 'normal'").p_metastasis.max()
            < own.query("prediction != 'normal'").p_metastasis.min()
        )


def test_permuting_external_labels_changes_no_threshold_or_calibration(project):
    index, before = Path("results/models/final/model.json").read_text(), pd.read_csv("results/ensembles/main.csv")
    pd.read_csv("other.csv").assign(label=["normal"] * 20 + ["metastasis"] * 20).to_csv("other.csv", index=False)
    shutil.rmtree("results/models")
    build(config(**SETTINGS))
    assert Path("results/models/final/model.json").read_text() == index and json.loads(index)["rules"][0]["shift"]
    after = pd.read_csv("results/ensembles/main.csv")
    assert after.drop(columns="label").equals(before.drop(columns="label")) and not after.label.equals(before.label)


def test_a_cohort_without_test_slides_is_in_no_table_of_its_own(project):
    found = {key: value for key, value in config().items() if key in ("cohorts", "experiments")}
    assert planned(found).targets == [("model", "final"), ("report", "report")]
    with pytest.raises(SlidebagError, match="goes wholly to training and validation"):
        planned(found | {"tables": {"main": {"rows": ["final"]}}})


def test_no_ensemble_is_scored_on_slides_that_a_member_trained_on(project):
    found = config() | {"tables": {"main": {"rows": ["final"], "test_sets": ["test", "external"]}}}
    found["cohorts"]["own"] |= {"test_fraction": None, "folds": 2}
    own, external = planned(found).output("table", "main").task.cells
    assert (any(run.whole for run in own.runs), all(run.whole for run in external.runs)) == (False, True)


@pytest.mark.parametrize("decision", [{"sensitivity": 90}, {"threshold": 0}, "sensitivity", {"youden": 0.5}, "youdon"])
def test_a_decision_that_means_nothing_is_refused(decision):
    with pytest.raises(SlidebagError, match=r"experiments\.final\.decision: (give argmax|unknown name)"):
        planned(config(decision=decision))


@pytest.mark.parametrize("validating", [5, 40])
def test_about_one_ordinary_slide_in_a_hundred_is_flagged_however_few_validate(validating):
    rng, scales, shares = np.random.default_rng(0), np.geomspace(0.01, 10, 32), []
    for _ in range(200):
        train, val, new = (rng.normal(size=(count, 32)) * scales for count in (30, validating, 100))
        shares.append((Familiar.of(train, val).distances(new) > 1).mean())
    assert 0.002 < np.mean(shares) < 0.03
    assert Familiar.of(train, val[:4]) is None
