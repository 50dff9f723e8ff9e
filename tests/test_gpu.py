"""Every method on a real GPU: it repeats itself exactly, agrees with the CPU, and its models run on either."""

from copy import deepcopy
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import built_in, small_config
from test_aggregators import make

import slidebag
from slidebag.aggregators.base import AGGREGATORS
from slidebag.concurrency import Allocation
from slidebag.devices import lease
from slidebag.features.hdf5 import read_features
from slidebag.files import load_arrays

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")

MORE = {
    "stable": {"from": "stage1", "method": "stable_finetune", "epochs": 2},
    "tiles": {"from": "baseline", "method": "tile_finetune", "top_k": 4},
    "remix": {"from": "baseline", "method": "remix", "prototypes": 2, "epochs": 2},
    "cagan": {"from": "baseline", "stain": "cagan", "stain_width": 2, "stain_steps": 4, "stain_content": 0},
    "cascade": {"from": "baseline", "selector": "stage1"},
    "exact": {"from": "baseline", "precision": "fp32", "stain": "macenko", "augment": "mocov2"},
}
METHODS = ["baseline", "ibmil", "stage1", "stage2", "stage3", *MORE]


def project(factory, drawn, weights, gpu, rows=METHODS):
    """Even small jobs get the GPU."""
    config = small_config(weights, main={"rows": rows, "test_sets": ["test", "corrupted"]})
    config["experiments"] |= MORE
    config["experiments"]["baseline"]["seeds"] = 1
    config["test_sets"] = {"corrupted": {"corruption": ["jpeg", "brightness", "hue"], "severity": 2}}
    with patch("slidebag.workflow.running.Allocation", lambda *_: Allocation(1, gpu, None)):
        return built_in(factory.mktemp("project"), drawn, config | {"targets": ["main", *rows]}) / "results"


@pytest.fixture(scope="module")
def results(tmp_path_factory, drawn, small_weights):
    return project(tmp_path_factory, drawn, small_weights, gpu=True)


def twins(first, second, pattern):
    found = [(path, second / path.relative_to(first)) for path in first.glob(pattern)]
    assert found
    return found


def test_a_second_build_is_the_same_to_the_bit(results, tmp_path_factory, drawn, small_weights):
    again = project(tmp_path_factory, drawn, small_weights, gpu=True)
    for kind in ("stains", "runs", "predictions"):
        for one, other in twins(results, again, f"store/{kind}/*.safetensors"):
            np.testing.assert_equal(load_arrays(one), load_arrays(other), one.name)


def test_fp32_features_are_the_cpus(results, tmp_path_factory, drawn, small_weights):
    """A transformed pixel may round to the next grey level."""
    on_cpu = project(tmp_path_factory, drawn, small_weights, gpu=False, rows=["exact"])
    for paths in twins(on_cpu, results, "store/features/*/*.h5"):
        expected, found = map(read_features, paths)
        assert np.linalg.norm(found - expected) < 1e-3 * np.linalg.norm(expected), paths


@pytest.mark.parametrize(("device", "tolerance"), [("cuda", 1e-4), ("cpu", 0.02)])
@pytest.mark.parametrize("name", METHODS)
def test_its_models_reproduce_the_table(results, drawn, name, device, tolerance):
    table = pd.read_csv(results / "predictions/main.csv").query("experiment == @name and test_set == 'test'")
    model, paths = slidebag.load_model(results / "models" / name, device), {row["slide_id"]: row for row in drawn}
    found = [model.predict(paths[slide]["path"]).probabilities["tumor"] for slide in table.slide_id]
    assert found == pytest.approx(table.p_tumor.tolist(), abs=tolerance)


@pytest.mark.parametrize("method", ["baseline", "vib", "ibmil"])
@pytest.mark.parametrize("aggregator", AGGREGATORS)
def test_logits_and_gradients_are_the_cpus(method, aggregator):
    model, bag = make(method=method, aggregator=aggregator, width=16, landmarks=4).eval(), torch.rand(50, 16)

    def outcome(device):
        own = deepcopy(model).to(device)
        logits = own(bag.to(device)).logits
        logits[0].backward()
        return [logits.cpu(), *(each.grad.cpu() for each in own.parameters() if each.grad is not None)]

    with lease(1, True) as gpu:
        torch.testing.assert_close(outcome(gpu), outcome("cpu"), rtol=1e-3, atol=1e-4)
