"""A cheap encoder chooses the tiles, and only those meet the large one."""

from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from helpers import bag_config, built_in, planned, small_config, write_bags, write_sheet
from safetensors.torch import save_file

from slidebag import SlidebagError, load_encoder, load_model
from slidebag.features.extraction import Pass
from slidebag.features.hdf5 import read_features, read_grid
from slidebag.graph.runs import Runs
from slidebag.models.assembly import Assembler
from slidebag.store.manifests import slides_seen

LARGE = {"encoder": "test_resnet", "weights": "large.safetensors", "normalization": "imagenet", "precision": "fp32"}
TILES = {"mpp": 1.0, "size": 64}


def config(weights):
    small = small_config(
        weights, main={"rows": ["stage1", "large", "retrained"]}, shift={"rows": ["large"], "test_sets": "hue"}
    )
    small["cohorts"]["own"]["folds"] = 2
    small["experiments"]["baseline"] |= {"epochs": 1, "seeds": 1}
    small["experiments"] |= {
        "large": {"from": "baseline", "selector": "stage1"} | LARGE,
        "tuned": {"from": "large", "method": "tile_finetune", "top_k": 4, "epochs": 1, "lora_rank": 2},
        "retrained": {"from": "tuned", "method": "retrain"},
    }
    return small | {
        "test_sets": {"hue": {"corruption": "hue", "severity": 5}},
        "targets": ["main", "shift", "large", "retrained"],
    }


def unsplit(drawn):
    return [{name: value for name, value in row.items() if name != "split"} for row in drawn[:16]]


@pytest.fixture(scope="module")
def project(tmp_path_factory, drawn, small_weights):
    torch.manual_seed(1)
    folder = tmp_path_factory.mktemp("cascade")
    save_file(timm.create_model("test_resnet", zero_init_last=False).state_dict(), folder / "large.safetensors")
    return built_in(folder, unsplit(drawn), config(small_weights))


@pytest.fixture
def runs(project, monkeypatch, small_weights):
    monkeypatch.chdir(project)
    plan = planned(config(small_weights))
    return Runs(plan.graph, plan.experiments["large"])


def test_the_large_encoder_gets_the_gates_top_tiles_from_its_own_fold(runs):
    large = load_encoder(tiles=TILES, **LARGE)
    for (fold, _), run in runs.runs.items():
        selector, sample = run.features.cascade.selector, runs.cohort.folds[fold].test[0]
        assert sample.key not in slides_seen(selector.split)
        cheap = torch.from_numpy(read_features(selector.features.path(sample.key)))
        best = sorted(Assembler(torch.device("cpu")).trained(selector).gate(cheap).topk(4).indices.tolist())
        everywhere = large.encode(sample.path)
        assert read_grid(run.features.path(sample.key)).coords.tolist() == everywhere.grid.coords[best].tolist()
        np.testing.assert_allclose(read_features(run.features.path(sample.key)), everywhere.features[best], atol=1e-4)


def test_under_corruption_the_selector_sees_corrupted_tiles_too(runs):
    folders = [path.name for path in Path("results/store/features").glob("*corrupted*")]
    assert sorted("cascade" in name for name in folders) == [False, True, True]


def test_tables_judge_the_choice_and_rank_no_tile_that_was_never_seen(runs):
    table = pd.read_csv("results/tables/main.csv").set_index("experiment")
    assert table.top_k_hit.notna().all()
    assert table.top_k_hit.nunique() == 1
    assert table.attention_auc.isna().tolist() == [False, True, True]


@pytest.mark.parametrize("name", ["large", "retrained"])
def test_predict_repeats_the_table_and_encodes_only_those_tiles(runs, name):
    sample, table = runs.cohort.folds[1].test[0], pd.read_csv("results/predictions/main.csv")
    with patch.object(Pass, "in_memory", autospec=True, side_effect=Pass.in_memory) as passes:
        found = load_model(f"results/models/{name}").predict(sample.path)
    (expected,) = table.query("experiment == @name and slide_id == @sample.id").p_tumor
    assert found.by_run[1, 1] == pytest.approx(expected, abs=1e-5)
    assert [len(call.args[0].grid.coords) for call in passes.call_args_list] == [len(found.scores), 4, 4]
    assert len(found.grid.coords) == len(found.scores) > 8 >= np.count_nonzero(found.scores) >= 4


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"large": {"selector": "stage_1"}}, "Did you mean 'stage1'"),
        ({"large": {"selector": "ibmil"}}, "`method: vib`"),
        ({"baseline": {"selector": "stage1"}}, "no `selector` of its own"),
    ],
)
def test_what_cannot_select_is_refused(runs, small_weights, changes, message):
    faulty = config(small_weights)
    for name, settings in changes.items():
        faulty["experiments"][name] |= settings
    with pytest.raises(SlidebagError, match=message):
        planned(faulty)


def test_imported_features_have_no_cascade(here):
    write_sheet("samples.csv", write_bags(20))
    bags = bag_config({"rows": ["large"]})
    bags["experiments"] |= {"gate": {"from": "base", "method": "vib"}, "large": {"from": "base", "selector": "gate"}}
    with pytest.raises(SlidebagError, match="`selector: gate` works on pixels"):
        planned(bags)
