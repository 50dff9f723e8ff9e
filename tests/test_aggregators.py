"""Every aggregator against the contract, and against its paper's equations."""

import numpy as np
import pytest
import torch
from helpers import network, stage
from nystrom_attention import NystromAttention as PeerAttention
from scipy.special import expit, softmax
from torch.nn import functional as F

import slidebag
from slidebag.aggregators.base import AGGREGATORS
from slidebag.aggregators.transmil.network import PositionLayer
from slidebag.aggregators.transmil.nystrom import NystromAttention
from slidebag.methods.ibmil.dictionary import agreement, cluster
from slidebag.methods.ibmil.intervention import Intervention, intervene
from slidebag.methods.vib.gate import Gated
from slidebag.mil.layers import Dropout
from slidebag.store.specs import Gate

VARIANTS = [{"aggregator": name} for name in AGGREGATORS]
VARIANTS += [{"aggregator": "dtfd", "distillation": name, "loss": "ce"} for name in ("maxs", "afs")]
VARIANTS += [{"aggregator": "abmil", "recipe": "vib"}, {"aggregator": "clam_sb", "subtyping": True}]


def make(features=16, classes=2, method="baseline", **settings):
    torch.manual_seed(0)
    model = network(stage(method, **settings), features, classes)
    if method == "ibmil":
        intervene(model, torch.randn(3, model.classifier.width))
    return Gated(model, features, Gate(beta=0.1, prior=0.1)) if method == "vib" else model


def count(model):
    return sum(parameter.numel() for parameter in model.parameters())


@pytest.mark.parametrize("settings", VARIANTS, ids=lambda settings: "-".join(map(str, settings.values())))
@pytest.mark.parametrize("method", ["baseline", "vib", "ibmil"])
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("tiles", [1, 7, 5000])
def test_contract(settings, method, classes, tiles):
    model = make(16, classes, method, width=16, attention_width=8, landmarks=4, **settings)
    aggregator, bag, label = model.aggregator, torch.randn(tiles, 16), torch.tensor(classes - 1)
    output = model(bag, label)
    shape = classes, tiles
    assert output.scores.shape == ((classes, 0) if settings["aggregator"] in ("mean", "max") else shape)
    assert output.embedding.shape == (classes if settings["aggregator"] == "dsmil" else 1, 16)
    sum(output.losses.values(), aggregator.objective.loss(output.logits, label)).backward()
    for name, parameter in model.named_parameters():
        assert (tiles == 1 and "instance_heads" in name) or parameter.grad.isfinite().all(), name
    first, second = model.eval()(bag), model(bag)
    assert torch.equal(first.logits, second.logits)
    assert (output.logits.shape, first.scores.shape) == ((classes,), shape)
    assert first.scores.isfinite().all()
    assert not first.losses
    assert aggregator.objective.link(first.logits).sum().item() == pytest.approx(1)


@pytest.mark.parametrize(
    ("features", "counts"),
    [
        (512, [(263_682, 395_522), (66_690, 198_530), (2_409_489, 2_541_329), (263_428, 329_476)]),
        (384, [(148_610, 247_554), (50_050, 148_994), (2_343_953, 2_475_793), (173_188, 222_788)]),
        (768, [(592_130, 789_762), (99_970, 297_602), (2_540_561, 2_672_401), (493_060, 592_004)]),
    ],
)
def test_parameter_counts_of_ibmils_models_with_one_output(features, counts):
    for name, expected in zip(["abmil", "dsmil", "transmil", "dtfd"], counts, strict=True):
        assert tuple(count(make(features, 1, method, aggregator=name)) for method in ("baseline", "ibmil")) == expected


def test_the_public_checks_accept_every_built_in():
    for aggregator in AGGREGATORS:
        slidebag.check_plugin(stage(aggregator=aggregator, width=16, landmarks=4).aggregator)


def test_parameter_counts_of_the_original_models():
    assert count(make(1024, aggregator="clam_sb")) == 790_791
    assert count(make(1024, aggregator="clam_sb", instance_weight=0)) == 788_739
    assert count(make(1024, aggregator="transmil")) == 2_672_146
    assert count(make(1024, aggregator="dtfd", recipe="vib")) == 789_254


@pytest.mark.parametrize("tokens", [2, 16, 75])
def test_nystrom_attention_equals_the_package(tokens):
    torch.manual_seed(0)
    ours, peer = NystromAttention(64, 8).eval(), PeerAttention(64, dim_head=8, heads=8, num_landmarks=8).eval()
    peer.load_state_dict({name.replace("conv", "res_conv"): value for name, value in ours.state_dict().items()})
    sequence = torch.randn(tokens, 64, requires_grad=True)
    expected, attention = peer(sequence[None], return_attn=True)
    first, first_row = ours.leading(sequence)
    assert torch.allclose(first_row, attention[0, :, -tokens, -tokens:].mean(0), atol=1e-5)
    for output in (ours(sequence), first):
        assert torch.allclose(output, expected[0, : len(output)], atol=1e-5)
        own = torch.autograd.grad(output.square().sum(), [sequence, ours.to_qkv.weight, ours.conv.weight])
        loss = expected[0, : len(output)].square().sum()
        theirs = torch.autograd.grad(loss, [sequence, peer.to_qkv.weight, peer.res_conv.weight], retain_graph=True)
        torch.testing.assert_close(own, theirs, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("recipe", ["default", "vib"])
def test_transmil_has_half_as_many_landmarks_as_it_is_wide_in_both_papers(recipe):
    options = stage(aggregator="transmil", recipe=recipe).aggregator
    assert (options.width, options.landmarks) == {"default": (512, 256), "vib": (384, 192)}[recipe]


def test_position_layer_is_the_sum_of_three_convolutions():
    layer, tokens = PositionLayer(4), torch.randn(25, 4)
    grid = tokens.T.reshape(1, 4, 5, 5)
    expected = grid + sum(F.conv2d(grid, conv.weight, conv.bias, padding="same", groups=4) for conv in layer.children())
    assert torch.allclose(layer(tokens, 5), expected.flatten(2)[0].T, atol=1e-5)


def linear(layer, values):
    return values @ layer.weight.detach().numpy().T + layer.bias.detach().numpy()


def test_dsmil_equals_its_equations():
    model, bag = make(classes=3, aggregator="dsmil").eval(), np.random.default_rng(0).normal(size=(9, 16)).astype("f4")
    instances, queries = linear(model.instance, bag), linear(model.query, bag)
    pooled = softmax(queries @ queries[instances.argmax(0)].T / 128**0.5, axis=0).T @ bag
    expected = (expit(linear(model.classifier.linear, pooled.ravel())) + expit(instances.max(0))) / 2
    np.testing.assert_allclose(model(torch.from_numpy(bag)).logits.sigmoid().detach(), expected, atol=1e-5)


@pytest.mark.parametrize("subtyping", [False, True])
def test_clams_instance_loss_is_the_smooth_svm(subtyping):
    model, bag = make(classes=3, aggregator="clam_sb", subtyping=subtyping).eval(), torch.randn(40, 16)
    output = model(bag, torch.tensor(1))
    order = output.scores[0].argsort(descending=True)
    logits = model.instance_heads(model.embed(bag)).view(40, 3, 2)

    def svm(z, y):
        return (z - z[:, y, None] + (torch.arange(2) != y)).logsumexp(1).mean()

    own = (svm(logits[order[:8], 1], 1) + svm(logits[order[-8:], 1], 0)) / 2
    expected = (own + svm(logits[order[:8], 0], 0) + svm(logits[order[:8], 2], 0)) / 3 if subtyping else own
    assert output.losses["instance"].item() == pytest.approx(0.1 * expected.item(), rel=1e-5)


@pytest.mark.parametrize("distillation", ["maxs", "maxmins", "afs"])
def test_dtfd_equals_a_loop_over_pseudo_bags(distillation):
    model, bag, passed = make(aggregator="dtfd", distillation=distillation).eval(), torch.randn(22, 16), []
    for members in model._pseudo_bags(22):
        tiles = model.embed(bag[members])
        weighted = model.attention(tiles).softmax(0)[:, None] * tiles
        order = (weighted @ model.pseudo_classifier.weight.T).sigmoid()[:, -1].argsort()
        passed.append(
            {"maxs": tiles[order[-1:]], "maxmins": tiles[order[[0, -1]]], "afs": weighted.sum(0)[None]}[distillation]
        )
    passed, output = torch.cat(passed), model(bag)
    assert torch.allclose(output.embedding[0], model.tier2_attention(passed).softmax(0) @ passed, atol=1e-5)
    output.logits.sum().backward()
    assert all(parameter.grad is None for parameter in [*model.embed.parameters(), *model.attention.parameters()])


def test_intervention_equals_algorithm_1():
    rng = np.random.default_rng(0)
    dictionary, bag = rng.normal(size=(8, 32)).astype("f4"), rng.normal(size=(1, 32)).astype("f4")
    head = Intervention(1, 3, torch.from_numpy(dictionary))
    alpha = softmax(linear(head.key, dictionary) @ linear(head.query, bag).T / np.sqrt(128), axis=0)
    expected = linear(head.linear, np.concatenate([bag, alpha.T @ dictionary], axis=1))[0]
    np.testing.assert_allclose(head(torch.from_numpy(bag)).detach(), expected, atol=1e-5)
    assert "dictionary" not in dict(head.named_parameters())


def test_dictionary_clusters_by_direction_and_averages_the_originals():
    bags = np.array([[1, 0], [9, 0], [0, 2], [0, 8]], np.float32)[:, None]
    entries, members = cluster(bags, 3, seed=0)
    assert sorted(entries.tolist()) == [[0, 5], [5, 0]]  # and the empty third cluster is left out
    assert agreement(members, ["A", "A", "B", "B"]) == pytest.approx(1)
    assert agreement(members, [0, 1, 0, 1]) <= 0


@pytest.mark.parametrize("share", [0.1, 0.25, 0.9])
def test_dropout_drops_its_share_and_keeps_the_mean(share):
    torch.manual_seed(0)
    values = Dropout(share)(torch.ones(100_001, 4))
    assert torch.allclose((values == 0).float().mean(0), torch.tensor(share), atol=0.005)
    assert values.mean().item() == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("aggregator", AGGREGATORS)
def test_a_narrow_bag_of_200_000_tiles(aggregator):
    model = make(method="vib", aggregator=aggregator, width=8, attention_width=8, landmarks=4)
    bag = torch.randn(200_000, 16)
    output = model(bag, torch.tensor(1))
    sum(output.losses.values(), output.logits.sum()).backward()
    assert output.logits.isfinite().all()
    assert model.eval()(bag).scores.shape[-1] == 200_000
    assert len(model.select(bag, 512)) == 512
