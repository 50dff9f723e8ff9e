"""CAGAN: its losses against their definitions, what it learns, and its way through the workflow."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import build, built_in, planned, redone, small_config, stored, tissue_image, write_sheet

import slidebag
from slidebag import SlidebagError
from slidebag.files import load_about, load_arrays, save_arrays
from slidebag.store.tasks import StainTask, WeightsTask
from slidebag.transforms.cagan import training
from slidebag.transforms.cagan.networks import Generator
from slidebag.transforms.cagan.training import Contest, domains, hellinger, histograms

CPU = torch.device("cpu")
PINK = torch.from_numpy(np.stack([tissue_image(32, 32, seed) for seed in range(12)]))
BLUE = PINK[..., [1, 2, 0]]


def images(tiles):
    return tiles.permute(0, 3, 1, 2).float()


def test_histograms_and_their_distance_follow_their_definitions():
    image, centres = np.random.default_rng(0).uniform(0.05, 1, (3, 4, 4)), np.linspace(-3, 3, 64)
    expected = np.zeros((3, 64, 64))
    for pixel in image.reshape(3, -1).T:
        for own in range(3):
            u, v = (1 / (1 + ((np.log(pixel[own] / pixel[own - n]) - centres) / 0.02) ** 2) for n in (1, 2))
            expected[own] += np.linalg.norm(pixel) * np.outer(u, v)
    found = histograms(torch.tensor(image[None]).float())
    np.testing.assert_allclose(found[0], expected / expected.sum(), rtol=0.01)
    other = histograms(images(PINK[:1]) / 255)
    assert hellinger(found, other).item() == pytest.approx((1 - (found * other).sqrt().sum().item()) ** 0.5, abs=1e-4)


@pytest.mark.parametrize("side", [32, 50])
def test_the_generator_takes_any_tile_size_and_sees_only_grey(side):
    generator, tile = Generator(2).eval(), torch.rand(1, 3, side, side) * 100 + 50
    for decoder in generator.decoders:
        torch.nn.init.normal_(decoder.colour.weight)
    as_bright = tile + torch.tensor([0.587, -0.299, 0]).view(3, 1, 1) * 60
    assert generator(tile).shape == tile.shape
    assert torch.allclose(generator(tile), generator(as_bright), atol=0.01)


def test_the_target_is_the_third_of_the_slides_most_alike():
    target, source = domains([BLUE[:2], PINK[:2], PINK[2:4] // 2, PINK[:2] + 1, 255 - PINK[:2], BLUE[:2] // 2])
    assert torch.equal(target, torch.cat([PINK[:2], PINK[:2] + 1]))
    assert len(source) == 8


def test_it_learns_to_give_other_slides_the_targets_colours(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "RATES", (5e-3, 3e-4))
    generator = Contest(4, None, 0, CPU).train(PINK, BLUE, 60, tmp_path / "a.pt").eval()
    wanted, before = images(PINK).mean((0, 2, 3)), images(BLUE).mean((0, 2, 3))
    assert (generator(images(BLUE)).mean((0, 2, 3)) - wanted).norm() < 0.25 * (before - wanted).norm()


def test_a_resumed_training_equals_an_unbroken_one_and_the_content_loss_counts(tmp_path, monkeypatch):
    def trained(name, content=0.75):
        contest = Contest(2, torch.nn.AdaptiveAvgPool2d(2), content, CPU)
        return torch.cat([each.flatten() for each in contest.train(PINK, BLUE, 4, tmp_path / name).parameters()])

    monkeypatch.setattr(training, "SAVE_EVERY", 2)
    whole, steps, step = trained("whole"), [], Contest._step
    assert not torch.equal(whole, trained("without", 0))
    monkeypatch.setattr(Contest, "_step", lambda *given: steps.append(1 / (len(steps) != 3)) or step(*given))
    with pytest.raises(ZeroDivisionError):
        trained("broken")
    monkeypatch.setattr(Contest, "_step", lambda *given: steps.append(1) or step(*given))
    assert torch.equal(whole, trained("broken"))
    assert len(steps) == 5


def config(weights):
    found = small_config(weights, main={"rows": ["baseline", "stage2"]})
    found["experiments"]["baseline"] |= {"seeds": 1, "stain": "cagan", "stain_width": 2, "stain_steps": 2}
    found["experiments"]["baseline"]["stain_content"] = 0
    return found | {"targets": ["main", "baseline", "stage2"]}


def tasks(plan, kind):
    return [job.task for job in plan.graph.jobs.values() if isinstance(job.task, kind)]


@pytest.fixture(scope="module")
def finished(tmp_path_factory, drawn, small_weights):
    return built_in(tmp_path_factory.mktemp("cagan"), drawn[:12], config(small_weights))


@pytest.mark.parametrize("name", ["baseline", "stage2"])
def test_it_travels_inside_an_exported_model(finished, here, drawn, name):
    shutil.copytree(finished / "results/models" / name, "model")
    expected = pd.read_csv(finished / "results/predictions/main.csv").query("experiment == @name and slide_id == 's02'")
    found = slidebag.load_model("model").predict(drawn[2]["path"])
    assert found.probabilities["tumor"] == pytest.approx(expected.p_tumor.item(), abs=1e-5)


def test_features_follow_the_normalisers_content(finished, here, small_weights):
    shutil.copytree(finished, here, dirs_exist_ok=True)
    (path,), before = Path("results/store/stains").iterdir(), stored()
    arrays = load_arrays(path)
    path.unlink()
    build(config(small_weights))
    assert redone(before) == {}
    save_arrays(path, arrays | {"model.decoders.0.colour.bias": np.ones(3, np.float32)}, load_about(path))
    build(config(small_weights))
    assert (redone(before)["features"], redone(before)["runs"]) == (12, 3)


def test_each_fold_has_its_own_which_sees_only_its_training_slides(here, drawn, small_weights):
    write_sheet("samples.csv", [{name: row[name] for name in ("path", "label")} for row in drawn])
    small = config(small_weights)
    small["cohorts"]["own"]["folds"] = 3
    small["experiments"]["baseline"] |= {"seeds": 2, "stain_content": 0.75}
    plan = planned(small)
    for run in plan.output("model", "stage2").task.model.runs:
        trained_on = [key for key, _ in plan.graph.manifests[run.split]["train"]]
        assert plan.graph.manifests[run.features.normalizer.slides] == trained_on
    assert len(tasks(plan, StainTask)) == 3
    assert {task.weights.name for task in tasks(plan, WeightsTask)} == {"test_resnet", "vgg16.tv_in1k"}


def test_it_needs_training_slides_and_its_settings_need_it(here, small_weights):
    with pytest.raises(SlidebagError, match="must first learn from a cohort's training slides"):
        slidebag.load_encoder(stain="cagan")
    small = config(small_weights)
    small["experiments"]["baseline"]["stain"] = "macenko"
    with pytest.raises(SlidebagError, match="`stain_width` has no effect without `stain: cagan`"):
        planned(small)
