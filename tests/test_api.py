"""The Python API against the commands and the workflow's files, and bags of several slides."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import SMALL_ENCODER, bag_config, build, cli, small_config, write_bags, write_sheet
from sklearn.metrics import roc_auc_score

import slidebag
from slidebag import SlidebagError
from slidebag.concurrency import Allocation
from slidebag.features.hdf5 import read_features, read_grid
from slidebag.files import load_arrays, write_json
from slidebag.mil.bags import Bag
from slidebag.steps.finetune import finetune
from slidebag.steps.predict import predict
from slidebag.steps.train import train
from slidebag.store.manifests import read_manifest
from slidebag.store.paths import manifest_path
from slidebag.store.specs import Prediction
from slidebag.store.tasks import PredictTask, TrainTask

TILES = {"mpp": 1.0, "size": 64}


@pytest.fixture(scope="module")
def finished(tmp_path_factory, drawn, small_weights):
    folder, config = tmp_path_factory.mktemp("api"), small_config(small_weights, main={"rows": ["stage2"]})
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        write_sheet("samples.csv", drawn[:16])
        config["experiments"]["baseline"] |= {"seeds": 1}
        return folder, build(config | {"targets": ["main", "baseline", "stage2"]})


@pytest.fixture
def plan(finished, here):
    shutil.copytree(finished[0], here, dirs_exist_ok=True)
    return finished[1]


@pytest.fixture
def encoder(small_weights):
    return slidebag.load_encoder("test_resnet", TILES, weights=small_weights, normalization="own")


def test_run_gives_data_frames_whose_names_are_as_written(here):
    rows = [row | {"label": {"normal": "NA", "tumor": "+"}[row["label"]]} for row in write_bags(40)]
    for row in rows:
        Path(f"bags/{row['slide_id']}.h5").rename(f"bags/{row['slide_id'][1:]}.h5")
    write_sheet("samples.csv", [row | {"slide_id": row["slide_id"][1:]} for row in rows])
    config = bag_config(test_fraction=0.3, classes=["NA", "+"], samples=Path("samples.csv"))
    build(config)
    results = slidebag.run(config | {"targets": ["main", "base"]}, ["--cores=1"])
    table, predictions, validation = results.tables["main"], results.predictions["main"], results.validation["main"]
    aucs = [roc_auc_score(run.label == "+", run["p_+"]) for _, run in predictions.groupby("seed")]
    assert (table.auc[0], table.positive_class[0]) == (pytest.approx(np.mean(aucs), abs=1e-5), "+")
    assert set(predictions.label) == {"NA", "+"}
    parts = pd.read_csv("results/splits/own.csv", dtype=str).groupby("fold_0").slide_id.agg(set)
    assert (set(predictions.slide_id), set(validation.slide_id)) == (parts.test, parts.val)

    name, model = validation.slide_id[0], slidebag.load_model(results.models["base"])
    with h5py.File(f"bags/{name}.h5") as file:
        found = model.predict_features(torch.from_numpy(file["features"][:]).requires_grad_())
        np.testing.assert_allclose(found.embeddings, [file["features"][:].mean(0)] * 2, atol=1e-6)
    np.testing.assert_allclose(found.by_run[:, 1], validation.query("slide_id == @name")["p_+"], atol=1e-6)
    assert found.training_slide
    assert np.array_equal(found.scores_by_class["+"].argsort(), found.scores_by_class["NA"].argsort()[::-1])


def test_run_raises_what_a_job_had_to_say(here):
    write_sheet("samples.csv", write_bags(40))
    with pytest.raises(SlidebagError, match="unknown key 'table'"):
        slidebag.run(bag_config() | {"table": {}})
    Path("bags/s003.h5").write_text("junk")
    with pytest.raises(SlidebagError, match=r"^bags/s003\.h5 cannot be read as features"):
        slidebag.run(bag_config())


def test_encode_equals_the_command_and_a_model_takes_its_result(plan, encoder, drawn, small_weights):
    path, model = drawn[2]["path"], slidebag.load_model("results/models/baseline")
    cli("encode", path, "--out=out", *SMALL_ENCODER, "--weights", small_weights, "--mpp=1", "--size=64")
    encoded, expected = encoder.encode(path), model.predict(path)
    assert np.array_equal(encoded.features, read_features(Path("out/s02.h5")))
    assert np.array_equal(encoded.grid.coords, read_grid(Path("out/s02.h5")).coords)
    for given in (encoded, encoded.features.astype(float), encoded.features.tolist()):
        found = model.predict_features(given)
        assert (found.label, found.probabilities) == (expected.label, pytest.approx(expected.probabilities))
        np.testing.assert_allclose(found.scores, expected.scores)
    weights = load_arrays(next(Path("results/models/baseline").glob("*-aggregator*")), "model.classifier.linear.")
    logits = torch.from_numpy(weights["weight"] @ expected.embeddings[0] + weights["bias"])
    np.testing.assert_allclose(logits.softmax(0), expected.by_run[0], atol=1e-6)


def test_features_that_cannot_be_the_models_are_refused(plan, encoder, drawn, small_weights):
    model = slidebag.load_model("results/models/baseline")
    other = slidebag.load_encoder("test_resnet", TILES, weights=small_weights, normalization="own", stain="macenko")
    for given, message in [
        (other.encode(drawn[2]["path"]), "another encoder, tiling, stain or precision"),
        (np.ones((4, 5)), "5 features per tile, not the model's 96"),
        (np.ones(96), "not tiles by features"),
        (np.full((4, 96), np.nan), "NaN or infinite"),
        ("features.h5", "does not hold numbers"),
    ]:
        with pytest.raises(SlidebagError, match=message):
            model.predict_features(given)
    with pytest.raises(SlidebagError, match="fine-tuned encoders"):
        slidebag.load_model("results/models/stage2").predict_features(encoder.encode(drawn[2]["path"]))
    with pytest.raises(SlidebagError, match="unknown setting 'epochs'"):
        slidebag.load_encoder(epochs=3)


def test_an_aggregator_trains_as_a_plain_torch_module():
    torch.manual_seed(0)
    network = slidebag.build_aggregator("abmil", features=8, classes=3, gated=True, attention_width=4, loss="ce")
    optimizer, bags = torch.optim.Adam(network.parameters(), 0.05), torch.randn(3, 5, 8)
    for label in torch.arange(3).repeat(40):
        optimizer.zero_grad()
        network.loss(network(bags[label], label), label).backward()
        optimizer.step()
    assert all(network.objective.link(network(bag).logits)[label] > 0.9 for label, bag in enumerate(bags))
    with pytest.raises(SlidebagError, match="unknown option 'landmarks'"):
        slidebag.build_aggregator("abmil", 8, 3, landmarks=4)
    with pytest.raises(SlidebagError, match="multiple of 8"):
        slidebag.build_aggregator("transmil", 8, 3, width=12)


def test_the_slides_of_a_bag_lie_apart():
    square = np.array([[0, 0], [2, 0], [2, 5]])
    bag = Bag.of([np.zeros((3, 4)), np.ones((3, 4))], [square, square])
    assert bag.tiles[:, 0].tolist() == [0, 0, 0, 1, 1, 1]
    assert bag.coords.tolist() == [*square.tolist(), *np.add(square, (11, 0)).tolist()]


def test_several_slides_predict_as_their_joined_tiles(plan, encoder, drawn):
    paths, model = [drawn[2]["path"], drawn[0]["path"]], slidebag.load_model("results/models/baseline")
    found = model.predict(paths)
    expected = model.predict_features(np.concatenate([encoder.encode(path).features for path in paths]))
    np.testing.assert_allclose(found.by_run, expected.by_run, atol=1e-6)
    assert (sum(len(grid.coords) for grid in found.grids), found.training_slide) == (len(found.scores), True)
    with pytest.raises(SlidebagError, match="one slide"):
        model.predict([paths[0], shutil.copy(paths[0], "copy.tif")])


def test_the_steps_take_bags_of_several_slides(plan, drawn):
    """Stage 2 reads each chosen tile from its own slide, in the workflow as in an exported model."""
    (run,), allocation = plan.output("model", "stage2").task.model.runs, Allocation(1, False, None)
    keys = {sample.id: sample.key for sample in plan.graph.cohort("own").samples}
    write_json(manifest_path("pair"), [f"{keys['s02']}+{keys['s03']}"])
    predict(PredictTask(predictions=(scored := Prediction(run=run, slides="pair"),)), allocation)
    arrays = load_arrays(scored.path)
    found = slidebag.load_model("results/models/stage2").predict([drawn[2]["path"], drawn[3]["path"]])
    np.testing.assert_allclose(arrays["slides.probabilities"], found.by_run, atol=1e-5)
    assert [len(arrays[f"tiles.{n}.selected"]) for n in (0, 1)] == [len(grid.coords) for grid in found.grids]
    assert arrays["tiles.0.selected"].sum() + arrays["tiles.1.selected"].sum() == 4

    split = read_manifest(run.split)
    pairs = [["+".join([key for key, own in split["train"] if own == label][:2]), label] for label in (0, 1)]
    write_json(manifest_path("pairs"), split | {"train": pairs})
    (baseline,) = plan.output("model", "baseline").task.model.runs
    train(TrainTask(runs=(joined := baseline.but(split="pairs"),)), allocation)
    finetune(TrainTask(runs=(tuned := run.but(split="pairs"),)), allocation)
    assert len(load_arrays(joined.path)["embeddings"]) == 2
    assert load_arrays(tuned.path).keys() == load_arrays(run.path).keys()
