"""Device placement without a GPU: on the `meta` device, mixing in a host tensor or reading a value back fails."""

from contextlib import ExitStack, nullcontext
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from helpers import planned, small_config, tissue_image, write_sheet
from test_aggregators import make

from slidebag import SlidebagError, load_encoder
from slidebag.aggregators.base import AGGREGATORS
from slidebag.devices import chosen_device, lease, repeatable_attention, to_host
from slidebag.features.encoder import TileEncoder
from slidebag.features.weights import fetch_weights
from slidebag.graph import resources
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


@pytest.fixture
def two_gpus(monkeypatch, tmp_path):
    pretend = {
        "is_available": lambda: True,
        "device_count": lambda: 2,
        "get_device_properties": lambda index: SimpleNamespace(uuid=f"pretend-{index}"),
        "device": nullcontext,
    }
    for name, value in pretend.items():
        monkeypatch.setattr(torch.cuda, name, value)
    monkeypatch.setattr(torch, "use_deterministic_algorithms", lambda *_, **__: None)
    monkeypatch.setattr(torch, "ones", lambda *_, **__: torch.zeros(1))
    monkeypatch.setattr("tempfile.gettempdir", lambda: tmp_path)


def test_each_job_leases_its_own_gpu_and_one_that_waits_says_so(two_gpus, monkeypatch, caplog):
    caplog.set_level("INFO", "slidebag")
    with lease(1, True) as first, ExitStack() as other_job, lease(1, False) as third:
        assert (first.index, other_job.enter_context(lease(1, True)).index, third.type) == (0, 1, "cpu")
        assert not caplog.text
        monkeypatch.setattr("time.sleep", lambda _: other_job.close())
        with lease(1, True) as waiting:
            assert waiting.index == 1
    assert caplog.text.count("Waiting for a GPU") == 1
    with lease(1, True) as again:
        assert again.index == 0


def test_a_gpu_that_torch_cannot_start_never_means_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SlidebagError, match=r"CUDA 12\.6.*--resources=gpu=0"), lease(1, True):
        pass


def test_a_gpu_that_torch_has_no_code_for_is_not_our_bug(two_gpus, monkeypatch):
    monkeypatch.setattr(torch, "ones", Mock(side_effect=RuntimeError("CUDA error: no kernel image is available")))
    with pytest.raises(SlidebagError, match=r"no kernel image.*V100"), lease(1, True):
        pass
    with pytest.raises(SlidebagError, match="V100"):
        chosen_device(None)


@pytest.mark.parametrize(("has_bf16", "trained"), [(True, "bf16"), (False, "fp32")])
def test_on_a_gpu_a_tuned_encoder_never_meets_fp16(small_weights, monkeypatch, has_bf16, trained):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: has_bf16)
    monkeypatch.setattr(TileEncoder, "to", lambda self, *_, **__: self)
    weights, gpu = fetch_weights(Weights(name="test_resnet"), small_weights), torch.device("cuda")
    assert TileEncoder(*weights).optimized(gpu).number_format == "fp16"
    assert TileEncoder(*weights).unfreeze(1).optimized(gpu).eval().number_format == trained
    assert TileEncoder(*weights, "fp32").unfreeze(1).optimized(gpu).number_format == "fp32"


def test_python_callers_compute_without_tf32_and_keep_their_own_setting(small_weights, drawn):
    encoder = load_encoder("test_resnet", {"mpp": 1, "size": 64}, weights=small_weights, normalization="own")
    before, seen = torch.backends.cudnn.conv.fp32_precision, set()
    encoder.network.network.register_forward_hook(lambda *_: seen.add(torch.backends.cudnn.conv.fp32_precision))
    encoder.encode(drawn[0]["path"])
    assert (before, seen, torch.backends.cudnn.conv.fp32_precision) == ("tf32", {"ieee"}, "tf32")


def test_a_gpu_trains_without_the_fused_attention_kernels():
    with repeatable_attention(torch.device("cuda")):
        assert not (torch.backends.cuda.flash_sdp_enabled() or torch.backends.cuda.mem_efficient_sdp_enabled())
    assert torch.backends.cuda.flash_sdp_enabled()


@needs_gpu
def test_copies_to_the_host_arrive_whole():
    values = torch.arange(1 << 22, device="cuda")
    np.testing.assert_array_equal(to_host(values * 2)(), np.arange(1 << 22) * 2)


@pytest.mark.parametrize(
    ("listed", "visible", "present"),
    [("GPU 0: A card", None, True), ("No devices were found", None, False), ("GPU 0: A card", "", False)],
)
def test_the_vendors_tool_alone_is_no_gpu(here, monkeypatch, listed, visible, present):
    Path("nvidia-smi").write_text(f"#!/bin/sh\necho '{listed}'\n")
    Path("nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(here))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert resources.gpu_present() is present


@pytest.mark.parametrize(
    ("large", "precision", "asking"),
    [
        (False, "mixed", {"finetune"}),
        (True, "mixed", {"encode", "train", "finetune", "predict"}),
        (True, "int8", {"train", "finetune", "predict"}),
    ],
)
def test_which_jobs_ask_for_a_gpu(here, drawn, small_weights, large, precision, asking):
    write_sheet("samples.csv", drawn)
    config = small_config(small_weights, main={"rows": ["stage3"]}) | {"targets": ["main"]}
    config["experiments"]["baseline"]["precision"] = precision
    grown = {"small": False, "file_bytes": 1 << 30} if large else {}
    jobs = planned(config).graph.jobs.values()
    assert {job.step for job in jobs if resources.wants_gpu(job.step, job.task, replace(job.load, **grown))} == asking


@pytest.mark.parametrize(("given", "granted"), [({}, False), ({"SLURM_JOB_GPUS": "0"}, True)])
def test_a_slurm_job_has_a_gpu_only_if_it_was_given_one(monkeypatch, given, granted):
    monkeypatch.setattr(resources, "gpu_present", lambda: True)
    monkeypatch.setattr("os.environ", {"SLURM_JOB_ID": "7"} | given)
    assert resources.gpu_granted() is granted


def test_no_retry_asks_for_over_two_days():
    short, long = (resources.Load(slides=100, tiles=tiles) for tiles in (90_000, 10**8))
    assert [resources.minutes("encode", short, False, attempt) for attempt in (1, 3)] == [110, 330]
    assert resources.minutes("encode", long, False, attempt=3) == 48 * 60
    assert resources.minutes("weights", short, False) * 60 * 2.1e6 > 5e9  # a download cannot be split between tries
