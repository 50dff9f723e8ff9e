import numpy as np
import pytest
import timm
import torch
from helpers import network, stage, tissue_image
from torch.distributions import Bernoulli, kl_divergence

from slidebag.features.encoder import TileEncoder
from slidebag.features.weights import fetch_weights
from slidebag.methods.vib.end_to_end import EndToEnd
from slidebag.methods.vib.gate import Gated, bernoulli_kl
from slidebag.methods.vib.selection import choose_tiles
from slidebag.mil.optimizers import build_optimizer
from slidebag.store.specs import Gate, Weights
from slidebag.transforms.augmentations.batched import UNIFORMS, vib_augment

TILES = torch.from_numpy(np.stack([tissue_image(64, 64, seed) for seed in range(11)]))
LABEL = torch.tensor(1)
STAGE = stage("finetune", width=16)


@pytest.mark.parametrize("prior", [0.01, 0.1, 0.7])
def test_kl_equals_torch_distributions(prior):
    logits = torch.linspace(-12, 12, 49, dtype=torch.float64)
    expected = kl_divergence(Bernoulli(logits=logits), Bernoulli(torch.tensor(prior, dtype=torch.float64)))
    assert torch.allclose(bernoulli_kl(logits, prior), expected)
    assert bernoulli_kl(torch.tensor([-1e4, 1e4]), prior).isfinite().all()


def test_the_gate_scales_by_the_mask_in_training_and_by_its_expectation_after():
    torch.manual_seed(0)
    model, bag, seen = Gated(network(STAGE, 8), 8, Gate(beta=0.5, prior=0.3)), torch.rand(20_000, 8) + 1, []
    model.aggregator.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][:, 0] / bag[:, 0]))
    output = model(bag, LABEL)
    keep = output.gate.sigmoid()
    mask = 2 * seen[0] - keep
    assert torch.allclose(mask, mask.round(), atol=1e-5)
    assert mask.mean().item() == pytest.approx(keep.mean().item(), abs=0.01)
    assert output.losses == {"kl": 0.5 * bernoulli_kl(output.gate, 0.3).mean()}
    model.eval()(bag)
    assert torch.allclose(seen[1], keep)
    assert model.select(bag, 5).tolist() == sorted(output.gate.topk(5).indices.tolist())
    assert model.select(bag[:3], 5).tolist() == [0, 1, 2]


def test_random_tiles_are_fixed_by_slide_and_seed():
    draws = [
        choose_tiles(None, torch.zeros(100, 1), 10, *source).tolist()
        for source in ((0, "a"), (0, "a"), (1, "a"), (0, "b"))
    ]
    assert draws[0] == draws[1] != draws[2] != draws[3]
    assert len(set(draws[0])) == 10


@pytest.fixture(params=["test_resnet", "test_vit"])
def encoder(request, tmp_path):
    torch.manual_seed(0)
    model = timm.create_model(request.param)
    for name, value in model.state_dict().items():
        if "bn" in name and value.is_floating_point():
            value.uniform_(0.5, 1.5)
    torch.save(model.state_dict(), tmp_path / "a.pt")
    weights = fetch_weights(Weights(name=request.param), tmp_path / "a.pt")
    return lambda: TileEncoder(*weights, "fp32").unfreeze(2)


def end_to_end(encoder, budget):
    width = encoder(torch.zeros(1, 3, 64, 64)).shape[1]
    torch.manual_seed(0)
    return EndToEnd(encoder, network(STAGE, width), 1e-3, budget).train()


def gradients(model, output):
    model.aggregator.objective.loss(output.logits, LABEL).backward()
    return {name: parameter.grad for name, parameter in model.named_parameters() if parameter.requires_grad}


@pytest.mark.parametrize("fitting", [0, 4, 11])
def test_chunked_and_whole_bag_gradients_agree_with_augmentation_on(encoder, fitting):
    whole = end_to_end(encoder(), 0)
    torch.manual_seed(1)
    images = vib_augment(TILES.permute(0, 3, 1, 2), torch.rand(len(TILES), UNIFORMS))
    expected = gradients(whole, whole.aggregator(whole.encoder(images), LABEL))

    model, encoded = end_to_end(encoder().optimized(torch.device("cpu")), 0), []
    model.budget = fitting * model._activation_bytes(TILES)
    model.encoder.register_forward_pre_hook(lambda _, inputs: encoded.append(len(inputs[0])))
    torch.manual_seed(1)
    found = gradients(model, model(TILES, LABEL))
    assert found.keys() == expected.keys()
    for name, gradient in expected.items():
        assert (found[name] - gradient).norm() <= 1e-3 * gradient.norm() + 1e-6, name
    assert sum(encoded) - len(TILES) == {0: 11, 4: 8, 11: 0}[fitting]  # only what does not fit is encoded twice


def test_frozen_blocks_and_batch_norm_statistics_do_not_move(encoder):
    model = end_to_end(encoder().optimized(torch.device("cpu")), 1 << 30)
    before = {name: value.clone() for name, value in model.encoder.network.state_dict().items()}
    optimizer = build_optimizer(model.parameter_groups(), STAGE.training)
    gradients(model, model(TILES, LABEL))
    optimizer.step()
    moved = {name for name, value in model.encoder.network.state_dict().items() if not torch.equal(value, before[name])}
    last = (
        ("layer3", "layer4")
        if "fc" in dict(model.encoder.network.named_children())
        else ("blocks.4", "blocks.5", "norm.")
    )
    statistics = ("running_mean", "running_var", "num_batches_tracked")
    assert moved == {name for name in before if name.startswith(last) and not name.endswith(statistics)}


def test_the_papers_encoder_trains_only_its_third_stage():
    encoder = TileEncoder(*fetch_weights(Weights(name="resnet50_trunc"), None)).unfreeze(1)
    assert sum(each.numel() for each in encoder.parameters()) == 8_543_296
    assert sum(each.numel() for each in encoder.parameters() if each.requires_grad) == 7_098_368


def test_only_training_is_in_bfloat16_and_only_on_a_processor_that_has_it(encoder, monkeypatch):
    exact, images = encoder().optimized(torch.device("cpu")), TILES.permute(0, 3, 1, 2)
    mixed = encoder()
    mixed.precision = "mixed"
    monkeypatch.setattr("slidebag.features.encoder.has_bfloat16", lambda _: True)
    mixed.optimized(torch.device("cpu"))
    assert torch.equal(mixed.eval()(images), exact.train()(images))
    assert not torch.equal(rounded := mixed.train()(images), exact(images))
    assert torch.cosine_similarity(rounded, exact(images)).min() > 0.999
    monkeypatch.setattr("slidebag.features.encoder.has_bfloat16", lambda _: False)
    assert torch.equal(mixed.optimized(torch.device("cpu")).train()(images), exact(images))
