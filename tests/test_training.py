from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import network, stage
from sklearn.metrics import roc_auc_score
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from slidebag.aggregators.base import AGGREGATORS
from slidebag.concurrency import allocated_cores
from slidebag.devices import lease
from slidebag.mil import training as loop
from slidebag.mil.bags import Bag, Bags
from slidebag.mil.optimizers import build_optimizer, lr_factors
from slidebag.mil.training import evaluate, fit, learned
from slidebag.records import digest

CPU = torch.device("cpu")
TRAIN, VAL = ([(Path(str(number)), number % 2) for number in numbers] for numbers in (range(40), range(40, 60)))


def read(path):
    """A bag of noise, with three marked tiles if its number is odd."""
    bag = np.random.default_rng(int(path.name)).normal(size=(12, 8)).astype(np.float32)
    bag[:3, 0] += 6 * (int(path.name) % 2)
    return Bag.of([bag])


def trained(seed=0, budget=1 << 30, resume=None, **settings):
    chosen = stage(**{"epochs": 4, "lr": 0.01, "width": 16, "landmarks": 4} | settings)
    torch.manual_seed(seed)
    model, bags = network(chosen, 8), Bags(read, CPU, budget)
    return model, fit(model, bags, TRAIN, VAL, chosen.training, seed, resume), bags


def same(first, second):
    return all(torch.equal(value, learned(second)[name]) for name, value in learned(first).items())


@pytest.mark.parametrize("aggregator", AGGREGATORS)
def test_every_aggregator_learns_a_planted_signal(aggregator):
    model, _, bags = trained(aggregator=aggregator, epochs=6, width=64, lr=0.005)
    scores = [
        model.objective.link(out.logits)[1] for out in evaluate(model, bags, [Path(str(n)) for n in range(60, 120)])
    ]
    assert roc_auc_score(np.arange(60) % 2, scores) > 0.9


def test_the_seed_decides_everything_and_streaming_nothing():
    model = trained()[0]
    assert same(model, trained(budget=0)[0])
    assert same(model, trained(budget=5000)[0])
    assert not same(model, trained(seed=1)[0])


def test_the_checkpoint_has_the_lowest_validation_loss():
    model, history, bags = trained(lr=0.3, epochs=8)
    outputs = evaluate(model, bags, [path for path, _ in VAL])
    losses = [
        model.objective.loss(out.logits, torch.tensor(label)) for out, (_, label) in zip(outputs, VAL, strict=True)
    ]
    assert history.best_epoch < 7
    assert np.mean(losses) == pytest.approx(min(history.val_loss), rel=1e-5)


@pytest.mark.parametrize("settings", [{}, {"aggregator": "transmil"}, {"method": "stable_finetune"}], ids=str)
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, monkeypatch, settings):
    epochs, original = [], loop.train_epoch

    def interrupted(*arguments):
        epochs.append(1)
        if len(epochs) == 3:
            raise KeyboardInterrupt
        return original(*arguments)

    whole, history, _ = trained(**settings)
    monkeypatch.setattr(loop, "train_epoch", interrupted)
    with pytest.raises(KeyboardInterrupt):
        trained(resume=tmp_path / "epoch.pt", **settings)
    resumed, resumed_history, _ = trained(resume=tmp_path / "epoch.pt", **settings)
    assert len(epochs) == 5
    assert resumed_history == history
    assert same(whole, resumed)


def test_divergence_is_a_result():
    assert trained(lr=1e30)[1].diverged


def test_balanced_sampling_evens_out_the_classes():
    slides = [(Path(str(number)), int(number < 100)) for number in range(2000)]
    order = loop._epoch_order(slides, True, np.random.default_rng(0))
    assert np.mean([label for _, label in order]) == pytest.approx(0.5, abs=0.04)


def test_lookahead_follows_its_definition():
    training = stage(aggregator="transmil", lr=0.1).training
    ours, plain, slow = torch.nn.Parameter(torch.ones(3)), torch.nn.Parameter(torch.ones(3)), None
    optimizers = (
        build_optimizer([{"params": [ours]}], training),
        torch.optim.RAdam([plain], 0.1, weight_decay=1e-5, decoupled_weight_decay=True),
    )
    for step in range(1, 20):
        for parameter, optimizer in zip((ours, plain), optimizers, strict=True):
            parameter.grad = parameter.detach() * torch.tensor([1, -2, 3])
            optimizer.step()
        if step % 6 == 0:
            slow = plain.data.clone() if slow is None else slow + 0.5 * (plain.data - slow)
            plain.data.copy_(slow)
    assert torch.allclose(ours, plain)


@pytest.mark.parametrize(
    ("schedule", "epochs", "expected"),
    [
        ("constant", 3, [1, 1, 1]),
        ("cosine", 50, 0.05 + 0.95 * (1 + np.cos(np.pi * np.arange(50) / 50)) / 2),
        ("halfway", 5, [1, 1, 1, 0.2, 0.2]),
        ("halfway", 1, [1]),
        ("steps", 30, np.repeat([1, 0.1, 0.01], [15, 10, 5])),
        ("steps", 12, np.repeat([1, 0.1, 0.01], [6, 4, 2])),
        ("steps", 2, [1, 1]),
    ],
)
def test_schedules_follow_their_formulas(schedule, epochs, expected):
    np.testing.assert_allclose(lr_factors(stage(schedule=schedule, epochs=epochs).training), expected, rtol=1e-12)


def test_patience_scales_and_a_run_keeps_its_key_only_if_its_schedule_is_the_released_one():
    found = {epochs: stage("finetune", epochs=epochs).training for epochs in (2, 12, 30, 60)}
    assert [found[epochs].patience for epochs in (12, 30, 60)] == [4, 10, 20]
    assert stage("finetune", epochs=12, patience=7).training.patience == 7
    for epochs, training in found.items():
        fields = {name: value for name, value in training.model_dump().items() if value is not None}
        released = digest(["Training", 1, fields | {"patience": 10}])
        assert (stage("finetune", epochs=epochs, patience=10).training.key == released) == (epochs in (2, 30))


def test_a_warm_up_four_slides_a_step_and_averaged_weights_equal_torchs_own():
    chosen = stage("stable_finetune", aggregator="abmil", epochs=1, lr=0.01)
    model = trained(method="stable_finetune", aggregator="abmil", epochs=1, width=None)[0]
    torch.manual_seed(0)
    plain, order = network(chosen, 8), np.random.default_rng([0, 0])
    optimizer = torch.optim.AdamW(plain.parameters(), 0.01, weight_decay=1e-3)
    average = AveragedModel(plain, multi_avg_fn=get_ema_multi_avg_fn(1 - 4 / len(TRAIN)))
    order.integers(2**63)
    for step, numbers in enumerate(order.permutation(len(TRAIN)).reshape(-1, 4), start=1):
        optimizer.param_groups[0]["lr"] = 0.01 * step / 10
        losses = [plain.loss(plain(read(TRAIN[n][0]).tiles), torch.tensor(TRAIN[n][1])) for n in numbers]
        torch.stack(losses).mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        average.update_parameters(plain)
    bag = read(VAL[0][0]).tiles
    assert torch.allclose(model(bag).logits, average(bag).logits, atol=1e-4)
    assert not torch.allclose(model(bag).logits, plain(bag).logits, atol=1e-2)


def test_a_job_keeps_to_its_allocation(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(128))
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    with lease(threads=64, gpu=False) as device:
        assert (allocated_cores(), torch.get_num_threads(), device) == (1, 1, CPU)
