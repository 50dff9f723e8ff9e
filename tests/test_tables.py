"""Tables against scikit-learn on their own predictions, and what they say about themselves."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import bag_config, build, cli, network, planned, small_config, stage, write_bags, write_sheet
from sklearn.metrics import recall_score, roc_auc_score, roc_curve

import slidebag
from slidebag.evaluation.results import CellResult
from slidebag.files import load_about, load_arrays, save_arrays


def tables(config):
    build(config)
    return *(pd.read_csv(f"results/{kind}/main.csv") for kind in ("tables", "predictions")), Path(
        "results/tables/main.md"
    ).read_text()


def auc(rows):
    return roc_auc_score(rows.label == "tumor", rows.p_tumor)


def test_a_centres_slides_are_pooled_over_folds(here):
    rows = [row | {"center": "small" if n < 15 else "large" if n < 56 else ""} for n, row in enumerate(write_bags(60))]
    write_sheet("samples.csv", rows)
    _, predictions, text = tables(bag_config())
    centers = pd.read_csv("results/centers/main.csv").set_index("center")
    assert centers.n.to_dict() == {"large": 41, "small": 15, "(no centre)": 4}
    small = predictions[predictions.slide_id < "s015"]
    assert centers.auc.small == pytest.approx(small.groupby("seed").apply(auc).mean(), abs=1e-5)
    assert centers.accuracy.small == pytest.approx((small.label == small.prediction).mean(), abs=1e-5)
    assert centers.auc_high.small - centers.auc_low.small > 0.3
    assert centers.auc_low.isna().tolist() == [False, False, True]
    assert "a class has only 2 test patients" in text
    assert "widened" in text and "fixed test set" not in text


def test_a_model_that_only_tells_centres_apart_is_shown_as_such(here):
    """The features carry the centre and nothing else, and the label follows the centre for four slides in five."""
    rows = [row | {"center": "AB"[n % 2]} for n, row in enumerate(write_bags(200, signal=6))]
    rows = [row | {"label": ("tumor", "normal")[n % 2]} if n % 10 < 2 else row for n, row in enumerate(rows)]
    write_sheet("samples.csv", rows)
    table, predictions, text = tables(bag_config(test_fraction=0.5))
    predictions = predictions.merge(pd.DataFrame(rows)[["slide_id", "center"]])
    pairs = predictions.query("label == 'tumor'").merge(predictions.query("label == 'normal'"), on=["seed", "center"])
    assert table.auc_within_centers[0] == pytest.approx((pairs.p_tumor_x > pairs.p_tumor_y).mean(), abs=1e-5)
    assert table.auc_center_alone[0] == pytest.approx(
        auc(predictions.assign(p_tumor=predictions.center == "B")), abs=1e-5
    )
    assert table.auc_within_centers[0] < 0.65 < 0.7 < table.auc[0]
    assert "AUC of the centre alone" in text


@pytest.mark.parametrize(
    ("centers", "split", "expected"), [("AB", {}, (False, 1)), ("AABBCCDD", {"holdout_center": "A"}, None)]
)
def test_centres_that_leave_nothing_to_compare(here, centers, split, expected):
    write_sheet("samples.csv", [row | {"center": centers[n % len(centers)]} for n, row in enumerate(write_bags(48))])
    table = tables(bag_config(**split or {"test_fraction": 0.3}))[0]
    found = (table.auc_within_centers.notna()[0], table.auc_center_alone[0]) if "auc_center_alone" in table else None
    assert found == expected


def test_n_leaves_out_the_slides_of_a_fold_that_diverged(here):
    write_sheet("samples.csv", write_bags(50))
    for run in build(bag_config()).output("table", "main").task.cells[0].runs[:2]:
        save_arrays(run.run, {}, {"diverged": True})
    table, predictions, _ = tables(bag_config())
    assert (table.n[0], table.diverged[0], predictions.slide_id.nunique()) == (40, 2, 40)


def test_a_model_that_finds_no_tumour_is_shown_as_such(here):
    rows = [row | {"label": "normal" if n % 8 else "metastasis"} for n, row in enumerate(write_bags(96, signal=0))]
    write_sheet("samples.csv", rows)
    config = bag_config(test_fraction=0.5)
    config["experiments"]["base"] |= {"epochs": 10, "weight_decay": 0.1}
    table, predictions, text = tables(config)
    assert recall_score(predictions.label, predictions.prediction, pos_label="metastasis") == 0
    found = table.loc[0, ["accuracy", "recall", "sensitivity", "specificity", "one_class_runs"]].tolist()
    assert found == [0.875, 0.5, 0, 1, 2]
    for expected in ("2 of 2 runs predict one class", "Macro recall", "for detecting 'metastasis'", "fixed test set"):
        assert expected in text


@pytest.mark.parametrize(
    "other", [{"features": "better"}, {"split_seed": 1}, {"folds": 3}], ids=["features", "other folds", "fewer folds"]
)
def test_cohorts_of_the_same_slides_are_compared(here, other):
    write_bags(60, "better", signal=3, seed=1)
    write_sheet("samples.csv", write_bags(60))
    config = bag_config({"rows": [{"experiment": "base", "vary": {"cohort": ["own", "other"]}}]})
    config["cohorts"]["other"] = config["cohorts"]["own"] | other
    table, _, text = tables(config)
    assert table.auc_diff[1] == pytest.approx(table.auc[1] - table.auc[0], abs=1e-5)
    assert table.auc_diff_low[1] < table.auc_diff[1] < table.auc_diff_high[1]
    assert "covers patients and seeds" in text


def test_a_comparison_that_cannot_be_made_says_why(here):
    write_sheet("samples.csv", write_bags(60))
    changes = [{"cohort": "other"}, {"seeds": [5]}, {"seeds": 1, "lr": 0.01}]
    config = bag_config({"rows": ["base", *({"experiment": "base", "set": each} for each in changes)]})
    config["cohorts"]["other"] = config["cohorts"]["own"] | {"exclude": ["s000"]}
    table, _, text = tables(config)
    assert table.auc_diff.notna().tolist() == [False, False, False, True]
    for expected in ("has other test slides", "has a seed of the reference's", "over the 5 runs", "patients alone"):
        assert expected in text


@pytest.mark.parametrize(("name", "values"), [("backbone_lr", [1e-5, 1e-3]), ("top_k", [2, 8]), ("beta", [1, 10])])
def test_a_later_stage_meets_the_reference_with_its_earlier_stages_setting(here, drawn, small_weights, name, values):
    write_sheet("samples.csv", drawn)
    rows = [{"experiment": each, "vary": {name: values}} for each in ("stage2", "stage3")]
    cells = planned(small_config(small_weights, main={"rows": rows})).output("table", "main").task.cells
    assert [cell.reference for cell in cells] == [None, None, 0, 1]


def test_a_default_counts_in_choosing_the_reference_which_the_row_then_names(here):
    write_sheet("samples.csv", write_bags(40))
    rows = [{"experiment": "base", "vary": {"weight_decay": [0.1, 1e-4]}}, {"experiment": "base", "set": {"lr": 0.01}}]
    table, _, text = tables(bag_config({"rows": rows}, test_fraction=0.3))
    assert table.reference[2] == "base (weight_decay 0.0001)"
    assert "against base (weight_decay 0.0001)" in text


@pytest.mark.parametrize("aggregator", ["mean", "max", "dsmil"])
def test_tile_scores_do_not_follow_the_prediction(aggregator):
    model, bag = network(stage(aggregator=aggregator), 8), torch.randn(9, 8)
    outputs = []
    for bias in ([50.0, -50.0], [-50.0, 50.0]):
        model.classifier.linear.bias.data = model.classifier.linear.bias.new_tensor(bias)
        outputs.append(model.eval()(bag))
    assert [output.logits.argmax() for output in outputs] == [0, 1]
    assert torch.equal(outputs[0].scores, outputs[1].scores)


def test_tiles_are_judged_by_their_score_for_the_slides_true_class(here, drawn, small_weights):
    write_sheet("samples.csv", drawn)
    config = small_config(small_weights)
    config["experiments"] = {"baseline": config["experiments"]["baseline"] | {"aggregator": "mean"}}
    del config["experiments"]["baseline"]["attention_width"]
    cell = build(config).output("table", "main").task.cells[0]
    before = pd.read_csv("results/tables/main.csv")
    for run in cell.runs:  # the same tile scores, but every call reversed
        arrays = load_arrays(run.prediction)
        arrays["slides.probabilities"] = 1 - arrays["slides.probabilities"]
        save_arrays(run.prediction, arrays, load_about(run.prediction))
    after = tables(config)[0]
    assert (after.auc[0], after.attention_auc[0]) == pytest.approx(
        (1 - before.auc[0], before.attention_auc[0]), abs=1e-5
    )
    result = CellResult.load(cell)
    first = result.runs[0].bags[0]
    expected = load_arrays(cell.runs[0].prediction)["tiles.0.attention"][result.labels[first]]
    assert np.array_equal(result.tiles(result.runs[0])[first]["attention"], expected)


def test_stage_1s_threshold_is_fitted_on_the_top_k(here):
    """The threshold of the table and of the exported model separates the validation slides as well as any could."""

    rows = [row | {"split": ("train", "val", "test")[n // 20]} for n, row in enumerate(write_bags(60, shape=(40, 8)))]
    write_sheet("samples.csv", rows)
    config = bag_config({"rows": ["gated"]}) | {"targets": ["main", "gated"]}
    config["experiments"]["gated"] = {"from": "base", "method": "vib", "top_k": 2, "decision": "youden", "seeds": 1}
    predictions = tables(config)[1]
    model = slidebag.load_model("results/models/gated")
    found = [model.predict(f"bags/{row['slide_id']}.h5") for row in rows[20:]]
    scores, tumor = np.array([each.probabilities["tumor"] for each in found[:20]]), np.arange(20) % 2 == 1

    def youden(cut):
        return (scores[tumor] >= cut).mean() - (scores[~tumor] >= cut).mean()

    assert youden(model.threshold) == pytest.approx(max(map(youden, scores)))
    assert model.threshold == pytest.approx(
        (scores[scores < model.threshold].max() + scores[scores >= model.threshold].min()) / 2
    )
    assert predictions.prediction.tolist() == [each.label for each in found[20:]]


def test_an_exported_models_threshold_and_labels_follow_the_validation_slides(here):
    """Tumours are rare, so the best threshold lies far under a half, and changes calls."""
    rows = write_bags(240, signal=0.8)
    write_sheet("samples.csv", [row for n, row in enumerate(rows) if n % 2 == 0 or n % 8 == 1])
    config = bag_config(test_fraction=0.3, val_fraction=0.4) | {"targets": ["main", "base"]}
    config["experiments"]["base"] |= {"decision": "youden", "epochs": 6, "weight_decay": 0.1}
    _, predictions, _ = tables(config)
    thresholds = {}
    for seed, run in pd.read_csv("results/validation/main.csv").groupby("seed"):
        false, true, cuts = roc_curve(run.label == "tumor", run.p_tumor, drop_intermediate=False)
        best = np.flatnonzero(np.isclose(true - false, (true - false).max()))[-1]
        thresholds[seed] = (cuts[best] + cuts[best + 1]) / 2
    assert (predictions.prediction == "tumor").equals(predictions.p_tumor >= predictions.seed.map(thresholds))
    threshold = np.mean(list(thresholds.values()))
    assert slidebag.load_model("results/models/base").threshold == pytest.approx(threshold)
    cli("predict", "results/models/base", *(f"bags/{name}.h5" for name in set(predictions.slide_id)), "--out=out")
    found = pd.read_csv("out/predictions.csv")
    assert (found.prediction == "tumor").equals(found.p_tumor >= threshold)
    assert (found.prediction == "tumor").sum() > (found.p_tumor > 0.5).sum()
