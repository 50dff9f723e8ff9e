"""Each kind of target by patient, from sheets to tables and `predict`, against other libraries and the known truth."""

import contextlib
import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import build, built_in, cli, documented, small_config, stored, write_sheet
from scipy import stats
from sklearn.metrics import average_precision_score, brier_score_loss, roc_auc_score
from sksurv.compare import compare_survival
from sksurv.metrics import concordance_index_censored
from sksurv.util import Surv

import slidebag
from slidebag import SlidebagError

COUNT = 90
KINDS = ["subtype", "survival", "marker"]


def write_cohort():
    """The first feature carries each target. Every third patient has two slides, and a third of them are tested."""
    rng, slides, patients = np.random.default_rng(0), [], []
    Path("pt_files").mkdir()
    for n, truth in enumerate(rng.normal(size=COUNT)):
        for name in (f"s{n:02}{part}" for part in "ab"[: 1 + (n % 3 == 0)]):
            with h5py.File(f"pt_files/{name}.h5", "w") as file:
                file["features"] = (rng.normal(size=(rng.integers(3, 9), 4)) / 2 + [truth, 0, 0, 0]).astype("f4")
            slides.append({"slide_id": name, "patient_id": f"P{n}", "center": "AB"[n % 2]})
        time, lost = rng.exponential(np.exp(-2 * truth)), rng.exponential(2)
        row = {"patient_id": f"P{n}", "split": ("train", "train", "val", "test", "train", "test")[n // 2 % 6]}
        row |= {"label": ("low", "mid", "high")[np.digitize(truth, [-0.4, 0.4])], "marker": 1000 * truth - 500}
        patients.append(row | {"OS": int(time < lost), "OS.time": round(365 * min(time, lost))})
    write_sheet("labels.csv", slides)
    return patients


def config():
    cohorts = {
        "subtype": {"samples": "labels.csv", "features": "pt_files", "clinical": "clinical.csv", "unit": "patient"}
    }
    cohorts["survival"] = {"from": "subtype", "target": {"kind": "survival", "time": "OS.time", "event": "OS"}}
    cohorts["marker"] = {"from": "subtype", "target": {"kind": "regression", "column": "marker"}}
    experiments = {
        "subtype": {"cohort": "subtype", "aggregator": "mean", "lr": 0.02, "calibrate": True},
        "survival": {"cohort": "survival", "aggregator": "dtfd", "width": 8, "lr": 0.01},  # the slides' order matters
        "marker": {"cohort": "marker", "aggregator": "mean", "lr": 0.003},
    }
    experiments = {name: each | {"seeds": 2, "epochs": 3} for name, each in experiments.items()}
    experiments["ibmil"] = {"from": "survival", "method": "ibmil", "clusters": 2}
    return {"cohorts": cohorts, "experiments": experiments, "targets": ["experiments", "report", *KINDS]}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    with contextlib.chdir(folder := tmp_path_factory.mktemp("patients")):
        write_sheet("clinical.csv", write_cohort())
        build(config())
    return folder


@pytest.fixture
def project(finished, here):
    shutil.copytree(finished, here, dirs_exist_ok=True)


def read(kind, experiment):
    """With the types that its own rows have."""
    frame = pd.read_csv(f"results/{kind}/experiments.csv", dtype=str).query("experiment == @experiment")
    Path("own.csv").write_text(frame.dropna(axis=1, how="all").to_csv(index=False))
    return pd.read_csv("own.csv")


def c_index(rows):
    return concordance_index_censored(rows.event == 1, rows.time, rows.risk)[0]


def by_class(score, rows):
    return [score(rows.label == name, rows[f"p_{name}"]) for name in ("high", "low", "mid")]


PEERS = {
    "survival": {"c_index": c_index},
    "marker": {
        "pearson": lambda rows: stats.pearsonr(rows.label, rows.prediction)[0],
        "spearman": lambda rows: stats.spearmanr(rows.label, rows.prediction)[0],
        "mae": lambda rows: (rows.label - rows.prediction).abs().mean(),
    },
    "subtype": {
        "auc": lambda rows: np.mean(by_class(roc_auc_score, rows)),
        "auprc": lambda rows: np.mean(by_class(average_precision_score, rows)),
        "brier": lambda rows: sum(by_class(brier_score_loss, rows)),
    },
}


@pytest.mark.parametrize("name", KINDS)
def test_tables_agree_with_other_libraries_and_the_signal_is_found(project, name):
    (row,), runs, ensemble = read("tables", name).itertuples(), read("predictions", name), read("ensembles", name)
    assert (row.n, len(ensemble), ensemble.patient_id.nunique()) == (28, 28, 28)
    assert ensemble.set_index("patient_id").slide_id["P6"] == "s06a; s06b"
    for metric, peer in PEERS[name].items():
        assert getattr(row, metric) == pytest.approx(runs.groupby("seed").apply(peer).mean(), rel=1e-5)
        assert getattr(row, f"ensemble_{metric}") == pytest.approx(peer(ensemble), rel=1e-5)
        assert getattr(row, f"{metric}_low") < getattr(row, metric) < getattr(row, f"{metric}_high")
    assert getattr(row, next(iter(PEERS[name]))) > 0.75


def test_what_each_kind_adds_to_its_row(project):
    marker, survival, ibmil = (next(read("tables", name).itertuples()) for name in ("marker", "survival", "ibmil"))
    assert marker.mae < 300  # in the column's unit, whose spread is 1,000
    assert (ibmil.reference, ibmil.c_index_diff) == (
        "survival",
        pytest.approx(ibmil.c_index - survival.c_index, abs=1e-5),
    )
    runs = read("predictions", "survival").merge(
        pd.read_csv("labels.csv").drop_duplicates("patient_id"), on="patient_id"
    )
    mean = runs.groupby("patient_id")[["time", "event", "risk"]].mean()
    expected = compare_survival(Surv.from_arrays(mean.event == 1, mean.time), mean.risk > 0)[1]
    assert (survival.events, survival.logrank_p) == (mean.event.sum(), pytest.approx(expected, rel=1e-5))
    pairs = [
        concordance_index_censored(own.event == 1, own.time, own.risk)[1:4]
        for _, own in runs.groupby(["seed", "center"])
    ]
    right, wrong, tied = np.sum(pairs, axis=0)
    assert survival.c_index_within_centers == pytest.approx((right + tied / 2) / (right + wrong + tied), abs=1e-5)
    aucs = read("predictions", "subtype").groupby("seed").apply(lambda rows: pd.Series(by_class(roc_auc_score, rows)))
    assert read("classes", "subtype").auc.tolist() == pytest.approx(aucs.mean().tolist(), abs=1e-5)
    page, latex = Path("results/report.html").read_text(), Path("results/tables/experiments.tex").read_text()
    assert all(words in page for words in ("Kaplan-Meier", "Predicted against true", "Log-rank p"))
    assert latex.count(r"\begin{table*}") == 3 and latex.isascii()


@pytest.mark.parametrize("name", KINDS)
def test_predict_reproduces_the_tables_with_one_row_for_each_patient(project, name):
    expected, runs = read("ensembles", name).set_index("patient_id"), read("predictions", name)
    slides = [f"pt_files/{slide}.h5" for cell in expected.slide_id for slide in cell.split("; ")]
    cli("predict", f"results/models/{name}", *reversed(slides), "--patients=labels.csv", "--out=out")
    found = pd.read_csv("out/predictions.csv").set_index("patient_id").loc[expected.index]
    columns = expected.filter(regex="^(slide_id|prediction|risk|p_.*)$").columns
    pd.testing.assert_frame_equal(found[columns], expected[columns], rtol=1e-6)
    by_run = slidebag.load_model(f"results/models/{name}").predict(["pt_files/s06b.h5", "pt_files/s06a.h5"]).by_run
    own = runs.query("patient_id == 'P6'")[columns].select_dtypes("number")
    np.testing.assert_allclose(by_run, own, rtol=1e-6)


def test_the_cut_is_the_median_training_patient(project):
    training = pd.read_csv("results/splits/survival.csv").query("fold_0 == 'train'").groupby("patient_id").slide_id
    model = slidebag.load_model("results/models/survival")
    found = [model.predict(list("pt_files/" + slides + ".h5")) for _, slides in training]
    assert np.median([each.value for each in found]) == pytest.approx(0, abs=1e-9)
    assert np.median([each.by_run for each in found], axis=0) == pytest.approx(0, abs=1e-9)
    assert all((each.label == "high") == (each.value > 0) for each in found)


def test_predict_says_how_it_took_the_patients(project, capsys):
    def predict(*arguments):
        cli("predict", "results/models/survival", *arguments)
        return capsys.readouterr().out

    assert "each of s06a, s06b counts as a patient" in predict("pt_files/s06a.h5", "pt_files/s06b.h5", "--out=alone")
    assert "were not given: s06b" in predict("pt_files/s06a.h5", "--patients=labels.csv", "--out=out")
    with pytest.raises(SlidebagError, match="is not the patient 'P6'"):
        predict("pt_files/s06a.h5", "pt_files/s06b.h5", "--patients=labels.csv", "--out=out")
    named = [shutil.copy(f"pt_files/s06{part}.h5", f"TCGA-AB-1234-01Z-00-DX{n}.h5") for n, part in enumerate("ab")]
    with pytest.raises(SlidebagError, match=r"labels\.csv gives no patient"):
        predict(*named, "--patients=labels.csv", "--out=out")
    predict(*named, "--out=barcodes")
    (row,), expected = pd.read_csv("barcodes/predictions.csv").itertuples(), read("ensembles", "survival")
    assert (row.patient_id, row.risk) == (
        "TCGA-AB-1234",
        pytest.approx(expected.query("patient_id == 'P6'").risk.item()),
    )


def test_other_test_targets_change_no_model_cut_or_calibration(finished, here):
    patients = write_cohort()
    tested = [row for row in patients if row["split"] == "test"]
    for row, other in zip(tested, [dict(row) for row in reversed(tested)], strict=True):
        row |= {
            "label": other["label"],
            "OS": other["OS"],
            "OS.time": 3 * other["OS.time"],
            "marker": 3 * other["marker"],
        }
    write_sheet("clinical.csv", patients)
    build(config() | {"targets": KINDS})
    files = [*stored("runs"), *Path("results/models").glob("*/[!.]*")]
    assert len(files) == 6 + 3 * 4
    assert all(path.read_bytes() == (finished / path).read_bytes() for path in files)


def test_the_tutorials_survival_example(here):
    """As it is written, on made-up bags; but briefly, and with a small aggregator."""
    write_sheet(
        "clinical.csv", [{name: row[name] for name in ("patient_id", "OS", "OS.time")} for row in write_cohort()]
    )
    example = yaml.safe_load(documented("tutorial.md", "yaml")[-1])
    for experiment in example["experiments"].values():
        experiment |= {"aggregator": "mean", "epochs": 1, "seeds": 1}
    Path("survival.yaml").write_text(yaml.safe_dump(example))
    shutil.copytree("pt_files", "new_bags")
    for line in documented("tutorial.md", "sh")[-2].splitlines():
        arguments = line.partition("#")[0].split()[1:]
        build(example) if arguments[0] == "run" else cli(*arguments)
    assert len(pd.read_csv("risks/predictions.csv").risk.dropna()) == COUNT
    assert Path("results/figures/survival_kaplan_meier.pdf").exists()


@pytest.mark.parametrize(
    "target", [{"kind": "survival", "time": "t", "event": "e"}, {"kind": "regression", "column": "t"}]
)
def test_stages_1_to_3_take_a_patients_slides_and_a_quantity(here, drawn, small_weights, target):
    slides = sorted(drawn[:16], key=lambda row: row["split"])
    patients = [n if row["split"] == "val" else n // 2 * 2 for n, row in enumerate(slides)]
    rows = [row | {"patient_id": f"P{n}", "t": 1 + n, "e": 1} for n, row in zip(patients, slides, strict=True)]
    config = small_config(small_weights, main={"rows": ["stage1", "stage2", "stage3"]})
    config["cohorts"]["own"] |= {"target": target, "unit": "patient"}
    config["experiments"]["baseline"] |= {"seeds": 1}
    built_in(here, rows, config | {"targets": ["main", "stage2"]})
    table = pd.read_csv("results/tables/main.csv")
    assert (table.n.tolist(), table.top_k_hit.notna().tolist()) == ([3] * 3, [True, True, False])
    tested = [row["path"] for row in rows if row["split"] == "test"]
    cli("predict", "results/models/stage2", *tested, "--patients=samples.csv", "--out=out")
    found, expected = pd.read_csv("out/predictions.csv"), pd.read_csv("results/predictions/main.csv")
    column = "risk" if "risk" in found else "prediction"
    expected = expected.query("experiment == 'stage2'").set_index("patient_id")[column]
    assert expected.nunique() == 3
    pd.testing.assert_series_equal(
        found.set_index("patient_id")[column][expected.index], expected, rtol=1e-4, atol=1e-7
    )
    assert len(list(Path("out").glob("*.heatmap.png"))) == 6
