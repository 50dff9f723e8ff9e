"""Device placement without a GPU: on the `meta` device, mixing in a host tensor or reading a value back fails."""

from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import tissue_image
from test_aggregators import make

from slidebag.aggregators.base import AGGREGATORS
from slidebag.devices import lease
from slidebag.features.encoder import TileEncoder
from slidebag.features.weights import fetch_weights
from slidebag.methods.vib.end_to_end import EndToEnd
from slidebag.store.specs import Corruption, Weights
from slidebag.transforms.augmentations.batched import UNIFORMS, mocov2_augment, vib_augment
from slidebag.transforms.augmentations.look import random_look
from slidebag.transforms.base import STAINS
from slidebag.transforms.corruptions.chain import CorruptionChain

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
DEVICES = ["meta", pytest.param("cuda", marks=needs_gpu)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("method", ["vib", "ibmil"])
@pytest.mark.parametrize("aggregator", AGGREGATORS)
def test_a_training_step_stays_on_the_device(device, method, aggregator):
    model = make(method=method, aggregator=aggregator, width=16, landmarks=4).to(device)
    label = torch.tensor(1, device=device)
    output = model(torch.ones(20, 16, device=device), label)
    sum(output.losses.values(), model.aggregator.objective.loss(output.logits, label)).backward()
    model.aggregator.clip_gradients()
    assert {parameter.grad.device.type for parameter in model.parameters()} == {device}


@pytest.mark.parametrize("device", DEVICES)
def test_pixel_transforms_stay_on_the_device(device):
    images, uniforms = (
        torch.ones(2, 3, 32, 32, dtype=torch.uint8, device=device),
        torch.rand(2, UNIFORMS, device=device),
    )
    results = [
        vib_augment(images, uniforms),
        mocov2_augment(images, uniforms),
        random_look(images, uniforms),
        STAINS["cagan"](stain_width=2).network().to(device).eval()(images),
        STAINS["reinhard"]().fit(tissue_image(64, 64).reshape(-1, 3))(images),
        CorruptionChain(Corruption(names=("brightness", "hue"), severity=2)).on_device(images, [[0], [1]]),
    ]
    assert {(each.device.type, each.shape) for each in results} == {(device, images.shape)}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("budget", [0, 1 << 30], ids=["encoded twice", "kept"])
def test_stage_2_takes_pixels_from_the_host_and_stays_on_the_device(device, budget, small_weights):
    encoder = TileEncoder(*fetch_weights(Weights(name="test_resnet"), small_weights))
    encoder = encoder.unfreeze(1).optimized(torch.device(device))
    model = EndToEnd(encoder, make(96, aggregator="clam_sb", method="finetune").to(device), 1e-5, budget)
    tiles, label = torch.ones(3, 32, 32, 3, dtype=torch.uint8), torch.tensor(1, device=device)
    model.aggregator.objective.loss(model.train()(tiles, label).logits, label).backward()
    assert {each.grad.device.type for each in model.parameters() if each.requires_grad} == {device}
    assert model.eval()(tiles).scores.device.type == device


@needs_gpu
def test_mixed_precision_features_are_close_to_the_cpus():
    weights = fetch_weights(Weights(name="resnet50_trunc"), None)
    images = torch.from_numpy(np.stack([tissue_image(256, 256, seed) for seed in range(4)])).permute(0, 3, 1, 2)
    with torch.inference_mode():
        on_gpu = TileEncoder(*weights).optimized(torch.device("cuda"))(images.cuda()).cpu()
        assert torch.cosine_similarity(on_gpu, TileEncoder(*weights)(images)).min() > 0.999


def test_each_job_leases_its_own_gpu(monkeypatch, tmp_path):
    pretend = {
        "is_available": lambda: True,
        "device_count": lambda: 2,
        "get_device_properties": lambda index: SimpleNamespace(uuid=f"pretend-{index}"),
        "device": nullcontext,
    }
    for name, value in pretend.items():
        monkeypatch.setattr(torch.cuda, name, value)
    monkeypatch.setattr(torch, "use_deterministic_algorithms", lambda *_, **__: None)
    monkeypatch.setattr("tempfile.gettempdir", lambda: tmp_path)
    with lease(1) as first, lease(1) as second, lease(1, gpu=False) as third:
        assert (first.index, second.index, third.type) == (0, 1, "cpu")
    with lease(1) as again:
        assert again.index == 0
