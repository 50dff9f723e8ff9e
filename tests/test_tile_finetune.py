"""Fine-tuning on tiles: the guessed labels against planted ones, and both kinds of label from slides to a model."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from helpers import build, built_in, network, planned, redone, small_config, stage, stored, write_sheet
from safetensors.torch import save_file
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import slidebag
from slidebag import SlidebagError
from slidebag.files import load_about, load_arrays
from slidebag.methods.tile_finetune import evidence, pool
from slidebag.methods.tile_finetune.classifier import TileClassifier
from slidebag.methods.tile_finetune.evidence import Beliefs, fit_probe
from slidebag.methods.tile_finetune.pool import Source, probe_of, training_rows, validation_rows
from slidebag.methods.tile_finetune.training import POSITIVES, TileTrainer, rebalanced
from slidebag.mil.bags import Bag, Bags
from slidebag.mil.training import fit
from slidebag.slides.slide import Slide
from slidebag.targets.classification.objectives import Softmax

ROWS = ["baseline", "weak", "retrained", "outlined", "stable"]


def planted(number, classes, negative, share=0.12, look=0.0):
    """Some tiles are shifted along their class's axis, and all by the slide's own `look`."""
    rng, label = np.random.default_rng(number), number % classes
    shown = (np.arange(50) < share * 50) & (label != negative)
    tiles = rng.normal(size=(50, 16)) + 3 * np.outer(shown, np.eye(16)[label]) + look * rng.normal(size=16)
    return Bag.of([tiles.astype(np.float32)]), label, shown


@pytest.mark.parametrize(
    ("classes", "negative", "traits"),
    [(2, 0, {}), (2, 1, {"look": 0.5}), (2, 0, {"share": 0.7}), (4, 1, {}), (3, None, {}), (2, None, {"share": 0.6})],
    ids=["detection", "a look for each slide", "large lesions", "grades", "subtypes", "subtypes all over"],
)
def test_the_probe_finds_each_classs_tiles_from_slide_labels(classes, negative, traits):
    slides = [planted(number, classes, negative, **traits) for number in range(30 * classes)]
    train, new = slides[: 20 * classes], slides[20 * classes :]
    chosen, named = stage(epochs=4, lr=0.01, width=16, attention_width=8), [(n, s[1]) for n, s in enumerate(train)]
    torch.manual_seed(0)
    guide, marked = network(chosen, 16, classes), [label for label in range(classes) if label != negative]
    fit(guide, Bags(lambda n: train[n][0], torch.device("cpu"), 0), named, named[:8], chosen.training, 0)
    sources = [Source("", label, lambda bag=bag: bag) for bag, label, _ in train]
    found = probe_of(sources, guide.eval(), marked, 16, 0)(torch.cat([bag.tiles for bag, *_ in new]))
    for column, each in enumerate(marked):
        truth = np.concatenate([shown & (label == each) for _, label, shown in new])
        assert roc_auc_score(truth, found[:, column]) > 0.9  # the planted axis itself gives 0.97 to 0.98


def test_with_known_labels_the_probe_is_logistic_regression_less_the_prior():
    rng = np.random.default_rng(0)
    tiles = rng.normal(size=(2000, 5)) * [1, 2, 3, 4, 5] + 7
    shown = tiles[:, 0] + rng.normal(size=2000) > 8
    standard = (tiles - tiles.mean(0)) / tiles.std(0)
    expected = LogisticRegression(C=0.1 / evidence.PROBE_PENALTY).fit(standard, shown).decision_function(standard)
    probe = fit_probe(torch.tensor(tiles).float(), [2000], torch.tensor(shown)[:, None], None)
    prior = np.log(shown.mean() / (1 - shown.mean()))
    np.testing.assert_allclose(probe(torch.tensor(tiles).float())[:, 0], expected - prior, atol=0.01)


def test_the_probe_takes_every_class_and_no_more_than_its_memory(monkeypatch):
    monkeypatch.setattr(pool, "PROBE_VALUES", 6 * pool.PROBE_TILES * 16)
    read = []

    def source(label):
        return Source("", label, lambda: read.append(label) or Bag(torch.randn(1000, 16)), np.arange(1000) < 9 * label)

    probe_of([source(0)] * 100 + [source(1)] * 3, network(stage(), 16).eval(), [1], 16, 0)
    assert sorted(read) == [0, 0, 0, 1, 1, 1]


def test_a_tile_is_never_a_positive_of_another_class_nor_a_negative_while_in_doubt():
    high = torch.full((3, 1), 9.0)
    beliefs = Beliefs.from_evidence(high, torch.tensor([[0.0], [0], [18]]), torch.tensor([[False], [True], [True]]))
    np.testing.assert_allclose(beliefs.present[:, 0], [0, 1, 0.5], atol=0.01)
    np.testing.assert_allclose(beliefs.absent[:, 0], [1, 0, 0], atol=0.01)


def test_positives_get_their_share_of_draws_and_rare_classes_an_equal_one():
    beliefs = Beliefs.certain(torch.arange(100)[:, None] < torch.tensor([2, 18]))
    np.testing.assert_allclose(rebalanced(beliefs, True).present.sum(0), [POSITIVES / 2] * 2, rtol=1e-5)
    np.testing.assert_allclose(rebalanced(beliefs, False).present.sum(0), [POSITIVES * 0.1, POSITIVES * 0.9], rtol=1e-5)


@pytest.mark.parametrize("tiles", [1, 5, 16, 17, 400])
def test_chosen_rows_are_distinct_and_hold_the_tiles_that_matter(tiles):
    scores, count = torch.randn(tiles, 2, generator=torch.Generator().manual_seed(tiles)), min(16, tiles)
    lesion = np.arange(tiles) % 100 == 0
    guessed, outlined = (training_rows(Source("", 1, None, each), scores, [0, 1], 16, [0]) for each in (None, lesion))
    for rows in (guessed, outlined, validation_rows(scores, 16)):
        assert (rows.tolist(), len(rows)) == (sorted(set(rows)), count)
        assert scores[:, 0].argmax() in rows.tolist()
    assert scores[:, 1].argmax() in guessed.tolist()
    assert set(np.flatnonzero(lesion)) <= set(outlined)


@pytest.mark.parametrize("negative", [None, 0, 1, 2])
def test_a_slides_verdict_is_the_mean_of_each_classs_four_best_tiles(negative):
    head, bag = TileClassifier(8, 3, negative, Softmax()), torch.randn(9, 8)
    found, scores = head(bag), head.classifier.linear(bag).T
    assert torch.equal(found.scores[head.marked], scores)
    assert torch.allclose(found.logits[head.marked], scores.sort().values[:, -4:].mean(1))
    assert negative is None or found.logits[negative] == 0
    assert head(bag[:1]).logits.isfinite().all()


def config(weights, rows=ROWS):
    found = small_config(weights, main={"rows": rows})
    found["experiments"]["baseline"] |= {"seeds": 1, "precision": "fp32"}
    found["experiments"] |= {
        "weak": {"from": "baseline", "method": "tile_finetune", "top_k": 8},
        "retrained": {"from": "weak", "method": "retrain"},
        "outlined": {"from": "weak", "tile_labels": "outlines"},
        "stable": {"from": "stage1", "method": "stable_finetune", "epochs": 1, "lr": 1e-12, "backbone_lr": 1e-12},
    }
    return found | {"targets": ["main"]}


@pytest.fixture(scope="module")
def finished(tmp_path_factory, drawn, small_weights):
    return built_in(
        tmp_path_factory.mktemp("tiles"), drawn, config(small_weights, [*ROWS, "stage1"]) | {"targets": ["main", *ROWS]}
    )


@pytest.fixture
def project(finished, here):
    shutil.copytree(finished, here, dirs_exist_ok=True)


def run_of(plan, name):
    return plan.output("model", name).task.model.runs[0]


@pytest.mark.parametrize("name", ROWS[1:])
def test_an_exported_model_reproduces_the_workflow(finished, drawn, name):
    expected = pd.read_csv(finished / "results/predictions/main.csv").query("experiment == @name").iloc[0]
    (row,) = (row for row in drawn if row["slide_id"] == expected.slide_id)
    found = slidebag.load_model(finished / "results/models" / name).predict(row["path"])
    assert found.probabilities["tumor"] == pytest.approx(expected.p_tumor, abs=1e-5)


def test_a_stable_stage_2_starts_as_stage_1(finished):
    found = pd.read_csv(finished / "results/predictions/main.csv").groupby("experiment").p_tumor
    np.testing.assert_allclose(found.get_group("stable"), found.get_group("stage1"), atol=1e-5)


def test_outlines_teach_the_lesion_and_the_table_names_the_negative_class(finished):
    table = pd.read_csv(finished / "results/tables/main.csv").set_index("experiment")
    assert table.auc["outlined"] > 0.9
    assert "takes 'normal' as the class without a lesion" in (finished / "results/tables/main.md").read_text()


def test_a_tile_classifier_and_the_stage_after_it_share_one_encoding(project, small_weights):
    plan = planned(config(small_weights))
    weak, retrained = plan.output("table", "main").task.cells[1:3]
    assert weak.features == retrained.features != run_of(plan, "baseline").features.folder
    assert not list(Path("results/store/runs").glob("*.partial"))


def test_only_a_training_outline_retrains_and_only_what_learned_from_it(project, drawn, small_weights):
    def with_outline(split):
        number = next(n for n, row in enumerate(drawn) if row["split"] == split and row["annotation"])
        Path("new.geojson").write_text(json.dumps(json.loads(drawn[number]["annotation"].read_text()), indent=3))
        rows = [row | {"annotation": "new.geojson"} if n == number else row for n, row in enumerate(drawn)]
        write_sheet("samples.csv", rows)
        return [run_of(planned(config(small_weights)), name).path.exists() for name in ("weak", "outlined")]

    assert (with_outline("test"), with_outline("val"), with_outline("train")) == ([True] * 2, [True] * 2, [True, False])


def test_a_killed_run_resumes_to_the_same_weights_and_reads_no_tile_again(project, small_weights, monkeypatch):
    small = config(small_weights, ["weak"])
    path, epoch = run_of(planned(small), "weak").path, TileTrainer._epoch
    whole = load_arrays(path)
    path.unlink()

    def first_only(self, optimizer, number, rng):
        if number:
            raise SlidebagError("killed")
        return epoch(self, optimizer, number, rng)

    with monkeypatch.context() as patch:
        patch.setattr(TileTrainer, "_epoch", first_only)
        with pytest.raises(SlidebagError, match="killed"):
            build(small)
    before = stored("features")
    monkeypatch.setattr(Slide, "read", None)
    build(small)
    assert all(np.array_equal(value, whole[name]) for name, value in load_arrays(path).items())
    assert "features" not in redone(stored("tiles", "runs", "predictions") | before)


def test_a_transformer_on_three_subtypes(here, drawn):
    torch.manual_seed(0)
    save_file(timm.create_model("test_vit").state_dict(), "vit.safetensors")
    cells = [{"label": label, "split": split} for split in ("train", "val", "test") for label in "abc"]
    write_sheet("samples.csv", [row | own for row, own in zip(drawn, cells, strict=False)])
    small = config("vit.safetensors", ["weak"])
    small["experiments"]["baseline"] |= {"encoder": "test_vit", "input_size": 64}
    run = run_of(build(small), "weak")
    tuned = {name.split(".")[1] for name in load_arrays(run.path, "model.encoder.network.") if "blocks" in name}
    assert (tuned, load_about(run.path)["diverged"]) == ({"3", "4", "5"}, False)
    assert load_arrays(run.path)["model.aggregator.classifier.linear.weight"].shape[0] == 3
    assert "takes no class as negative" in Path("results/tables/main.md").read_text()


@pytest.mark.parametrize(("stated", "expected"), [(None, 0), ("Tumor", 1), ("none", None)])
def test_the_negative_class(here, drawn, small_weights, stated, expected):
    write_sheet("samples.csv", drawn)
    small = config(small_weights, ["weak"])
    small["experiments"]["weak"]["negative_class"] = stated
    assert run_of(planned(small), "weak").tile_tuning.negative == expected


def test_the_aggregator_is_the_guides_and_the_training_its_own(here, drawn, small_weights):
    write_sheet("samples.csv", drawn)
    small = config(small_weights)
    for name in ("weak", "stable"):
        small["experiments"][name] |= {"aggregator": "abmil", "epochs": 5}
        run = run_of(planned(small), name)
        assert (run.guide.aggregator.name, run.guide.training.epochs, run.training.epochs) == ("abmil", 2, 5)


def test_mistakes_are_named(project, drawn, small_weights):
    small = config(small_weights, ["outlined"])
    write_sheet("samples.csv", [row | {"annotation": ""} if row["slide_id"] == "s01" else row for row in drawn])
    with pytest.raises(SlidebagError, match=r"without an outline: s01\. "):
        planned(small)
    far = {"type": "Polygon", "coordinates": [[[9e4, 9e4], [9e4, 91e3], [91e3, 91e3], [9e4, 9e4]]]}
    Path("far.geojson").write_text(json.dumps({"type": "Feature", "geometry": far, "properties": {}}))
    write_sheet("samples.csv", [row | {"annotation": row["annotation"] and "far.geojson"} for row in drawn])
    with pytest.raises(SlidebagError, match=r"class 'tumor' holds a tile, as in .*far\.geojson"):
        build(small)
    with pytest.raises(SlidebagError, match="top_k: input should be greater than or equal to 4"):
        planned(small | {"tables": {"main": {"rows": ["weak"], "set": {"top_k": 1}}}})
    small["experiments"]["weak"]["negative_class"] = "normla"
    with pytest.raises(SlidebagError, match="Did you mean 'normal'"):
        planned(small)
