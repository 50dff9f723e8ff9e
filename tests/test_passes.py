"""One reading of a slide for many encoders, and low-rank adaptation: against each encoder by itself."""

import sys
from collections import Counter
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import timm
import torch
import transformers
from helpers import build, built_in, small_config, tissue_image, write_sheet
from safetensors.torch import save_file

from slidebag import SlidebagError, load_model, open_slide
from slidebag.config.schema import load_config
from slidebag.features.compiled import Compiled
from slidebag.features.encoder import TileEncoder
from slidebag.features.engines import engine_for
from slidebag.features.extraction import Pass
from slidebag.features.family import Family
from slidebag.features.hdf5 import read_features
from slidebag.features.tiles import TileReader
from slidebag.features.weights import fetch_weights, with_tuned
from slidebag.files import load_arrays
from slidebag.graph.plan import Plan
from slidebag.models.assembly import Assembler
from slidebag.slides.grid import lay_tiles
from slidebag.store.specs import Features, Tiling, Weights
from slidebag.store.tasks import FeatureTask

CPU = torch.device("cpu")
IMAGES = torch.from_numpy(np.stack([tissue_image(64, 64, seed) for seed in range(3)])).permute(0, 3, 1, 2)
NARROW = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2}


@pytest.fixture(scope="module", params=["test_resnet", "test_vit", "test_convnext", "phikon_v2"])
def pretrained(request, tmp_path_factory):
    torch.manual_seed(0)
    path, name = tmp_path_factory.mktemp("pretrained") / "model.safetensors", request.param
    if name == "phikon_v2":
        transformers.Dinov2Model(transformers.Dinov2Config(patch_size=16, **NARROW)).save_pretrained(path.parent)
        return fetch_weights(Weights(name=name, arguments=NARROW, input_size=64), path)
    network = timm.create_model(
        name, **{"test_resnet": {"zero_init_last": False}, "test_convnext": {"ls_init_value": 1}}.get(name, {})
    )
    save_file(network.state_dict(), path)
    return fetch_weights(Weights(name=name, input_size=64 if name == "test_vit" else None), path)


def tuned(pretrained, blocks, rank, seed):
    """An encoder whose trainable parameters have moved, and what a run would store of it."""
    torch.manual_seed(seed)
    encoder = TileEncoder(*pretrained, "fp32").unfreeze(blocks, rank)
    trained = {name: each.data for name, each in encoder.network.named_parameters() if each.requires_grad}
    return encoder, {name: each.add_(0.05 * torch.randn_like(each)).numpy() for name, each in trained.items()}


def reloaded(pretrained, stored):
    return TileEncoder(with_tuned(pretrained[0], stored, Path("run")), pretrained[1], "fp32")


@torch.no_grad()
def test_merged_adapters_equal_pefts_own_forward_pass(pretrained):
    frozen = TileEncoder(*pretrained, "fp32")(IMAGES)
    torch.testing.assert_close(TileEncoder(*pretrained, "fp32").unfreeze(2, 2)(IMAGES), frozen)
    adapted, stored = tuned(pretrained, 2, 2, 0)
    assert all(".lora_" in name and 2 in each.shape[:2] for name, each in stored.items())
    torch.testing.assert_close(reloaded(pretrained, stored)(IMAGES), adapted(IMAGES), atol=1e-4, rtol=1e-4)
    assert not torch.allclose(adapted(IMAGES), frozen, atol=1e-3)


def test_tuned_weights_that_do_not_fit_never_mean_the_pretrained_ones(pretrained):
    stored = tuned(pretrained, 2, 2, 0)[1]
    half = {name: each for name, each in stored.items() if "lora_A" in name}
    for faulty in ({}, half, {f"other.{name}": each for name, each in stored.items()}):
        with pytest.raises(SlidebagError, match="run holds no weights that fit"):
            reloaded(pretrained, faulty)


@pytest.mark.parametrize("tunings", [[(1, None), (2, None), (2, 2)], [(1, None), (99, None)]], ids=["last", "all"])
@torch.no_grad()
def test_a_family_gives_each_members_features_and_computes_frozen_blocks_once(pretrained, tunings):
    stored = [tuned(pretrained, blocks, rank, seed)[1] for seed, (blocks, rank) in enumerate(tunings)]
    expected = torch.cat([reloaded(pretrained, each)(IMAGES) for each in stored], 1)
    members, calls = [reloaded(pretrained, each) for each in stored], []
    for member in members:
        first = member.component.chain(member.network)[0].replace("conv1", "layer1")
        member.network.get_submodule(first).register_forward_hook(lambda *_: calls.append(1))
    family = Family(members, CPU)
    torch.testing.assert_close(family.encode(IMAGES), expected, atol=1e-4, rtol=1e-4)
    assert len(calls) == (1 if len(tunings) == 3 else 2)
    if len(tunings) == 3:
        torch.testing.assert_close(Compiled(family, 64, "fp32")(IMAGES), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("extra", [True, False], ids=["openvino", "torch"])
def test_half_precision_is_used_only_where_it_agrees_with_fp32(small_weights, drawn, monkeypatch, extra):
    monkeypatch.setattr("slidebag.features.encoder.has_bfloat16", lambda _: True)
    monkeypatch.setattr("slidebag.features.engines.LEAST_HALF_COSINE", 2)
    if not extra:
        monkeypatch.setitem(sys.modules, "openvino", None)
    family = Family([TileEncoder(*fetch_weights(Weights(name="test_resnet"), small_weights))], CPU)
    with open_slide(drawn[0]["path"]) as slide:
        tiling = Tiling(mpp=1, size=64)
        engine = engine_for(TileReader(slide, lay_tiles(slide, tiling), Features(tiling=tiling), CPU, ""), family)
    assert (family.lead.number_format, engine.number_format) == ("bf16", "fp32")


def config(weights):
    shifts = {name: {"corruption": name} for name in ("jpeg", "hue")}
    small = small_config(
        weights, main={"rows": ["stage3"], "test_sets": ["test", *shifts]}, frozen={"rows": ["baseline"]}
    )
    small["experiments"]["baseline"] |= {"seeds": 3, "epochs": 1, "precision": "fp32"}
    small["experiments"]["stage2"] |= {"epochs": 1, "lora_rank": 2, "trainable_blocks": 2}
    return small | {"test_sets": shifts, "targets": ["main", "stage2", "stage3"]}


@pytest.fixture(scope="module")
def project(tmp_path_factory, drawn, small_weights):
    """The built folder, and how often each slide was passed over."""
    passes, original = Counter(), Pass.to_files

    def counted(self, *arguments):
        passes[self.slide.path.stem] += 1
        return original(self, *arguments)

    with patch.object(Pass, "to_files", counted):
        return built_in(tmp_path_factory.mktemp("passes"), drawn[:12], config(small_weights)), passes


@pytest.fixture
def plan(project, monkeypatch, small_weights):
    monkeypatch.chdir(project[0])
    (found := Plan(load_config(config(small_weights)))).complete()
    return found


def test_seeds_and_corruptions_share_their_reading(project, drawn):
    """Frozen and then tuned; or, for a test slide, tuned and then corrupted."""
    assert project[1] == {row["slide_id"]: 2 for row in drawn[:12]}


def test_a_shared_pass_writes_what_each_would_alone_and_only_what_is_missing(plan, small_weights):
    task = max(
        (job.task for job in plan.graph.jobs.values() if job.step == "corrupt"), key=lambda task: len(task.specs)
    )
    key = plan.graph.manifests[task.slides][0]
    assert len(task.specs) == 6
    with open_slide(plan.graph.locations[key]["path"]) as slide:
        for spec in task.specs:
            (alone,) = Pass(slide, lay_tiles(slide, spec.tiling), Assembler(CPU).feeds([spec]), key).in_memory()
            np.testing.assert_allclose(read_features(spec.path(key)), alone.features, atol=1e-4)
    assert len({read_features(spec.path(key)).tobytes() for spec in task.specs}) == 6
    dates = {path: path.stat().st_mtime_ns for path in task.products()}
    (lost := task.specs[3].path(key)).unlink()
    Path("results/tables/main.csv").unlink()
    for path in Path("results/store/receipts/predict").iterdir():
        path.unlink()
    build(config(small_weights))
    assert [path for path in dates if path.stat().st_mtime_ns != dates[path]] == [lost]


def test_joining_makes_no_output_wait_for_what_it_does_not_need(plan, small_weights):
    def needs(output):
        tasks = [job.task for job in output.ancestors if isinstance(job.task, FeatureTask)]
        return {(spec.key, task.slides) for task in tasks for spec in task.specs}

    (apart := Plan(load_config(config(small_weights)))).expand()
    assert len(plan.graph.jobs) < len(apart.graph.jobs)
    assert all(needs(job) == needs(apart.outputs[name]) for name, job in plan.outputs.items())
    order = {job: number for number, job in enumerate(plan.graph.jobs.values())}
    assert all(order[parent] < order[job] for job in order for parent in job.parents)


def test_a_low_rank_model_holds_its_encoder_once_and_reads_a_slide_once(plan, drawn):
    files = sorted(Path("results/models/stage3").glob("*.safetensors"))
    assert Counter(path.stem[3:] for path in files) == {"encoder": 1, "tuned": 3, "aggregator": 3}
    tuned_file = next(path for path in files if "tuned" in path.name)
    assert all(".lora_" in name for name in load_arrays(tuned_file, "model.encoder."))
    row = next(row for row in drawn[:12] if row["split"] == "test")
    with patch.object(Pass, "in_memory", autospec=True, side_effect=Pass.in_memory) as passes:
        found = load_model("results/models/stage3").predict(row["path"])
    table = pd.read_csv("results/predictions/main.csv").query(f"test_set == 'test' and slide_id == '{row['slide_id']}'")
    assert (passes.call_count, found.by_run[:, 1].tolist()) == (1, pytest.approx(table.p_tumor.tolist(), abs=1e-5))
    assert np.isfinite(load_model("results/models/stage2").predict(row["path"]).by_run).all()


def test_adapters_learn_faster_unless_a_rate_is_stated(here, drawn, small_weights):
    write_sheet("samples.csv", drawn[:12])
    small = small_config(small_weights)
    small["experiments"] |= {
        name: {"from": "baseline", "method": "tile_finetune"} | settings
        for name, settings in {"a": {}, "b": {"lora_rank": 4}, "c": {"lora_rank": 4, "backbone_lr": 0.5}}.items()
    }
    tunings = [Plan(load_config(small)).output("model", name).task.model.runs[0].tile_tuning for name in "abc"]
    assert [(each.lora_rank, each.backbone_lr) for each in tunings] == [(None, 1e-4), (4, 1e-3), (4, 0.5)]
