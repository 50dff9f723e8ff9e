"""ReMix against its definition, and around every aggregator."""

import numpy as np
import pytest
import torch
from helpers import bag_config, network, planned, stage, write_bags, write_sheet
from sklearn.metrics import roc_auc_score

from slidebag.aggregators.base import AGGREGATORS
from slidebag.methods.remix.mixing import MIXES, mix, reduced_to
from slidebag.mil.bags import Bag, Bags
from slidebag.mil.training import evaluate, fit

CENTRES = 20 * torch.eye(3, 4)


def clustered(shift, spread=(1, 0.5, 0.1, 0.1), tiles=300):
    return Bag((CENTRES + shift).repeat_interleave(tiles, 0) + torch.randn(3 * tiles, 4) * torch.tensor(spread))


@pytest.fixture
def pair():
    torch.manual_seed(0)
    own, other = reduced_to(clustered(0), 3, 0), reduced_to(clustered(1), 3, 1)
    x, theirs = own.means.tiles, other.means.tiles
    return own, other, x, theirs[theirs.argmax(1).argsort()][x.argmax(1)]


def test_prototypes_are_the_clusters_means_and_a_short_bag_keeps_its_tiles(pair):
    assert torch.allclose(pair[2][pair[2].argmax(1).argsort()], CENTRES, atol=0.2)
    assert sorted(reduced_to(Bag(CENTRES), 8, 0).means.tiles.tolist()) == sorted(CENTRES.tolist())


def test_replace_append_and_interpolate(pair):
    own, other, x, near = pair
    assert torch.equal(mix(own, other, ["replace"], 1).tiles, near)
    assert torch.equal(mix(own, other, ["append"], 1).tiles, torch.cat([x, near]))
    strengths = torch.stack([(mix(own, other, ["interpolate"], 1).tiles[3:] - x) / (near - x) for _ in range(500)])
    assert strengths.flatten(1).std(1).max() < 1e-4
    np.testing.assert_allclose(strengths[:, 0, 0].quantile(torch.tensor([0.1, 0.5, 0.9])), [0.1, 0.5, 0.9], atol=0.06)


def test_covary_follows_the_other_clusters_spread(pair):
    own, _, x, _ = pair
    spread, bag = torch.tensor([0.1, 2, 0.5, 1]), clustered(1, (0.1, 2, 0.5, 1))
    others = [reduced_to(bag, 3, seed) for seed in range(20)]
    shifts = torch.cat([mix(own, other, ["covary"], 1).tiles[3:] - x for other in others * 50])
    np.testing.assert_allclose(shifts.var(0), spread**2 / 3, rtol=0.2)  # E[λ²] is a third


def test_joint_tries_each_at_its_rate(pair):
    own, other, x, _ = pair
    bags = [mix(own, other, MIXES, 0.2).tiles for _ in range(2000)]
    assert np.mean([len(bag) for bag in bags]) == pytest.approx(3 * (1 + 3 * 0.2), abs=0.1)
    assert np.mean([(bag[:3] != x).any(1).float().mean() for bag in bags]) == pytest.approx(0.2, abs=0.02)


def read(name):
    """Noise about one direction, with three tiles in another if its number is odd."""
    bag = np.random.default_rng(int(name)).normal(size=(24, 8)).astype(np.float32) + np.eye(8, dtype=np.float32)[1] * 3
    bag[:3, 0] += 8 * (int(name) % 2)
    return Bag.of([bag])


@pytest.mark.parametrize("aggregator", AGGREGATORS)
def test_every_aggregator_learns_from_prototypes_and_is_scored_on_whole_bags(aggregator):
    chosen = stage("remix", aggregator=aggregator, prototypes=4, epochs=4, lr=0.005, width=32, landmarks=4)
    train, val, test = ([(str(n), n % 2) for n in range(start, start + 30)] for start in (0, 30, 60))
    torch.manual_seed(0)
    model, bags, sizes = network(chosen, 8), Bags(read, torch.device("cpu"), 1 << 20), {True: set(), False: set()}
    model.register_forward_pre_hook(lambda module, inputs: sizes[module.training].add(len(inputs[0])))
    fit(model, *chosen.method.feed(bags, train, 0), val, chosen.training, 0)
    scores = [model.objective.link(found.logits)[1] for found in evaluate(model, bags, dict(test))]
    assert roc_auc_score([label for _, label in test], scores) > 0.9
    assert (min(sizes[True]), max(sizes[True]) <= 16, sizes[False]) == (4, True, {24})


def test_a_bag_is_mixed_only_with_its_own_class():
    def one_sided(name):
        return Bag(torch.rand(6, 4) + 10 * (int(name) % 2))

    bags, train = Bags(one_sided, torch.device("cpu"), 0), [(str(n), n % 2) for n in range(10)]
    remixed, names = stage("remix", mix="append", mix_rate=1).method.feed(bags, train, 0)
    for bag, (_, label) in zip(remixed.stream(name for name, _ in names * 5), names * 5, strict=True):
        assert ((bag.tiles > 5) == label).all()


def test_each_option_makes_another_run(here):
    write_sheet("samples.csv", write_bags(40))
    changes = [{}, {"prototypes": 4}, {"mix": "append"}, {"mix_rate": 0}]
    config = bag_config({"rows": ["base", *({"experiment": "remix", "set": each} for each in changes)]})
    config["experiments"]["remix"] = {"from": "base", "method": "remix"}
    assert len({cell.runs[0].run.name[-28:] for cell in planned(config).output("table", "main").task.cells}) == 5
