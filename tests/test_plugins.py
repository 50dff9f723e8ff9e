"""Aggregators and encoders from outside the package."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import (
    bag_config,
    build,
    checked,
    cli,
    documented,
    planned,
    redone,
    small_config,
    stored,
    write_bags,
    write_sheet,
)

import slidebag
from slidebag import SlidebagError
from slidebag.aggregators.base import AGGREGATORS
from slidebag.features.hdf5 import read_features

EXAMPLE, ENCODER_EXAMPLE, _ = documented("plugins.md")
METHODS = ["baseline", "ibmil", "stage1", "stage2", "stage3", "remix"]

# It asks for coordinates, and keeps a statistic in a buffer.
PLACED = """
import torch, slidebag

class Placed(slidebag.Aggregator):
    name, needs_coords = "placed", True
    width: int = 8

    def build(self, features, outputs):
        return Network(features, self.width, outputs)

class Network(slidebag.Network):
    def __init__(self, features, width, outputs):
        super().__init__()
        self.embed, self.classifier = torch.nn.Linear(features + 2, width), slidebag.Classifier(width, outputs)
        self.register_buffer("centre", torch.zeros(width))

    def forward(self, bag, label=None, *, coords):
        tiles = self.embed(torch.cat([bag, coords / 4], 1))
        if self.training:
            self.centre.lerp_(tiles.detach().mean(0), 0.1)
        pooled = (tiles - self.centre).tanh().mean(0, keepdim=True)
        return slidebag.Aggregate(self.classifier(pooled), pooled, tiles[:, 0])
"""
# It crops, returns a map that it pools, and brings its own weights.
TINY = """
import torch, slidebag
from torch import nn

class Tiny(slidebag.Encoder):
    name, input_size, normalization = "tiny", 32, ((0.5,) * 3, (0.25,) * 3)

    def build(self, arguments):
        return nn.Sequential(nn.Conv2d(3, 4, 3, 2), nn.Tanh(), nn.Conv2d(4, 6, 3, 2))

    def pretrained(self, arguments):
        torch.manual_seed(5)
        return self.build(arguments).state_dict()

    def resize(self, images, size):
        return images[..., :size, :size]

    def pool(self, output):
        return output.amax((2, 3))
"""


def on_slides():
    config = small_config("", main={"rows": METHODS}) | {"plugins": ["placed.py", "tiny.py"]}
    config["experiments"]["baseline"] = {"encoder": "tiny", "aggregator": "placed", "seeds": 1, "epochs": 2, "lr": 0.01}
    config["experiments"]["remix"] = {"from": "stage3", "method": "remix", "prototypes": 3}
    return config | {"targets": ["main", *METHODS]}


def on_bags(**settings):
    config = bag_config({"rows": ["base", "mine"]}, test_fraction=0.3) | {"plugins": "top_tiles.py"}
    config["experiments"]["mine"] = {"from": "base", "aggregator": "top_tiles", "seeds": 1} | settings
    return config | {"targets": ["main", "mine"]}


@pytest.fixture(scope="module")
def finished(tmp_path_factory, drawn):
    folder = tmp_path_factory.mktemp("plugins")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        Path("placed.py").write_text(PLACED)
        Path("tiny.py").write_text(TINY)
        write_sheet("samples.csv", drawn[:16])
        checked(on_slides())
        build(on_slides())
    return folder


@pytest.fixture
def project(finished, here):
    shutil.copytree(finished, here, dirs_exist_ok=True)


@pytest.fixture
def example(here):
    write_sheet("samples.csv", write_bags(40))
    Path("top_tiles.py").write_text(EXAMPLE)
    return Path("top_tiles.py")


@pytest.mark.parametrize("name", METHODS)
def test_every_method_takes_them_and_its_model_reproduces_the_table(project, drawn, name):
    cli("predict", f"results/models/{name}", drawn[2]["path"], "--out=out", "--plugin=placed.py", "--plugin=tiny.py")
    (expected,) = pd.read_csv("results/predictions/main.csv").query("experiment == @name and slide_id == 's02'").p_tumor
    assert pd.read_csv("out/predictions.csv").p_tumor[0] == pytest.approx(expected, abs=1e-5)


def test_an_aggregator_gets_its_tiles_coordinates_and_keeps_its_buffers(project, drawn):
    model = slidebag.load_model("results/models/baseline", plugins=["placed.py", "tiny.py"])
    network, seen = model._scorers[0].model, []
    network.register_forward_pre_hook(lambda _, __, named: seen.append(named["coords"]), with_kwargs=True)
    grid = model.predict(drawn[2]["path"]).grid
    np.testing.assert_allclose(seen[0] * grid.footprint + torch.from_numpy(grid.coords.min(0)), grid.coords)
    assert network.centre.abs().min() > 0
    with pytest.raises(SlidebagError, match="needs `coords`"):
        model.predict_features(np.zeros((3, 6)))


def test_an_encoder_is_applied_as_it_declares(project, drawn):
    cli(
        "encode",
        drawn[0]["path"],
        "--out=out",
        "--encoder=tiny",
        "--plugin=tiny.py",
        "--mpp=1",
        "--size=64",
        "--precision=fp32",
    )
    encoded = slidebag.load_encoder("tiny", {"mpp": 1, "size": 64}, plugins="tiny.py", precision="fp32").encode(
        drawn[0]["path"]
    )
    with slidebag.open_slide(drawn[0]["path"]) as slide:
        tiles = torch.from_numpy(slide.read_tiles(encoded.grid.coords, 1, 64)).permute(0, 3, 1, 2)
    torch.manual_seed(5)
    first, second = torch.nn.Conv2d(3, 4, 3, 2), torch.nn.Conv2d(4, 6, 3, 2)
    expected = second(first((tiles[..., :32, :32] / 255 - 0.5) / 0.25).tanh()).amax((2, 3)).detach()
    np.testing.assert_allclose(encoded.features, expected, atol=1e-5)
    np.testing.assert_allclose(read_features(Path("out/s00.h5")), expected, atol=1e-5)


@pytest.mark.parametrize(("edited", "features"), [("placed.py", {}), ("tiny.py", {"features": 16})])
def test_an_edit_redoes_what_it_touched(project, edited, features):
    Path(edited).write_text(Path(edited).read_text().replace("anh()", "anhshrink()" if features else "anh().neg()"))
    before = stored()
    build(on_slides() | {"tables": {"main": {"rows": ["baseline"]}}, "targets": ["main"]})
    assert redone(before) == features | {"runs": 1, "predictions": 2}


def test_a_module_that_it_imports_counts_but_its_place_and_line_endings_do_not(example, monkeypatch):
    def keys():
        return [cell.runs[0].run for cell in planned(on_bags()).output("table", "main").task.cells]

    Path("my_sizes.py").write_text("KEEP = 3\n")
    example.write_text("import my_sizes\n" + EXAMPLE)
    first = keys()
    example.write_bytes(example.read_bytes().replace(b"\n", b"\r\n"))
    assert keys() == first
    Path("my_sizes.py").write_text("KEEP = 4\n")
    assert [old == new for old, new in zip(first, keys(), strict=True)] == [True, False]
    monkeypatch.delitem(sys.modules, "my_sizes")


def test_a_model_runs_no_plug_in_but_the_one_supplied_and_trained_with(project):
    Path("placed.py").write_text(PLACED + "\nopen('ran', 'w').close()")
    with pytest.raises(SlidebagError, match=r"model\.json: The aggregator 'placed'.*none that defines it is supplied"):
        slidebag.load_model("results/models/baseline", plugins="tiny.py")
    assert not Path("ran").exists()
    assert "placed.py" not in Path("results/models/baseline/model.json").read_text()
    with pytest.raises(SlidebagError, match="the one supplied has other content"):
        slidebag.load_model("results/models/baseline", plugins=["placed.py", "tiny.py"])
    Path("placed.py").write_text(PLACED)
    with pytest.raises(SlidebagError, match=r"The encoder 'tiny'.*none that defines it"):
        slidebag.load_model("results/models/baseline", plugins="placed.py")


def test_a_job_refuses_a_file_that_was_edited_while_it_waited(example, monkeypatch):
    monkeypatch.setattr(
        "slidebag.steps.import_features.current", lambda _: not example.write_text(EXAMPLE + "# edited\n")
    )
    with pytest.raises(SlidebagError, match=r"top_tiles\.py, or a module that it imports, has changed"):
        build(on_bags())


def test_an_installed_package_needs_no_mention(example, monkeypatch):
    Path("site/my_package-1.dist-info").mkdir(parents=True)
    Path("site/my_package-1.dist-info/METADATA").write_text("Name: my_package\nVersion: 1\n")
    points = "[slidebag.aggregators]\ntop_tiles = my_package:TopTiles\nbroken = absent:Broken\n"
    Path("site/my_package-1.dist-info/entry_points.txt").write_text(points)
    example.rename("site/my_package.py")
    monkeypatch.syspath_prepend("site")
    monkeypatch.setattr(AGGREGATORS, "installed", type(AGGREGATORS).installed.func(AGGREGATORS))
    planned(bag_config())
    assert "my_package" not in sys.modules
    config = on_bags(keep=2) | {"plugins": []}
    (run,) = build(config).output("model", "mine").task.model.runs
    assert run.aggregator.plugin and run.aggregator.options["keep"] == 2
    (row, *_) = pd.read_csv("results/predictions/main.csv").query("experiment == 'mine'").itertuples()
    found = slidebag.load_model("results/models/mine").predict(f"bags/{row.slide_id}.h5")
    assert found.probabilities["tumor"] == pytest.approx(row.p_tumor, abs=1e-6)
    with pytest.raises(SlidebagError, match="absent:Broken fails to load"):
        planned(on_bags(aggregator="broken") | {"plugins": []})


@pytest.mark.parametrize(
    ("old", "new", "rule"),
    [
        ("slidebag.Classifier(", "nn.Linear(", "keep a slidebag.Classifier"),
        ("return slidebag.Aggregate(", "return (", "return a slidebag.Aggregate"),
        ("self.embed(bag)", "self.embed(bag.mul_(2))", "leave its input unchanged"),
        ("(embedding), embedding,", "(embedding)[None], embedding,", r"logits of the shape \(2,\)"),
        ("(embedding), embedding,", "(embedding), embedding[0],", "its classifier's shape"),
        ("(embedding), embedding,", "(embedding), 2 * embedding,", "the embedding that its classifier takes"),
        ("embedding, scores)", "embedding, best.values)", "score every tile.*bag of 300"),
        ("embedding, scores)", "embedding, scores / 0)", "finite numbers"),
        ("self.embed(bag)", "nn.functional.dropout(self.embed(bag))", "the same logits each time"),
        ("self.embed(bag)", "self.embed(bag) + (label or 0)", "label for its extra losses alone"),
        ("self.embed(bag)", "self.embed(bag.detach())", "gradient to its input"),
        ("options.keep", "int(nn.Linear(1, 1).weight.abs() * 200) + 1", "all its state"),
        ("self.classifier(embedding),", "self.classifier(embedding).detach() + tiles.sum(),", "for IBMIL"),
        ("min(self.keep, len(bag))", "self.keep", r"top_tiles\.py, line 30: RuntimeError"),
        ("(slidebag.Network)", "(nn.Module)", "subclass of slidebag.Network"),
    ],
)
def test_the_checks_name_the_broken_rule(example, old, new, rule):
    assert old in EXAMPLE
    example.write_text(EXAMPLE.replace(old, new))
    with pytest.raises(SlidebagError, match=rule):
        slidebag.check_plugin(example)


def test_a_broken_rule_stops_check_and_training_too(example):
    example.write_text(EXAMPLE.replace("self.embed(bag)", "self.embed(bag.mul_(2))"))
    for attempt in (checked, build):
        with pytest.raises(SlidebagError, match="leave its input unchanged"):
            attempt(on_bags())
    assert not list(Path("results/store/runs").glob("top_tiles*"))


@pytest.mark.parametrize(
    ("old", "new", "rule"),
    [
        ("output.amax((2, 3))", "output", "by itself or through `pool`"),
        ("output.amax((2, 3))", "output.amax((2, 3)) - output.mean()", "the same way in any batch"),
    ],
)
def test_the_checks_name_an_encoders_broken_rule(here, old, new, rule):
    Path("tiny.py").write_text(TINY.replace(old, new))
    with pytest.raises(SlidebagError, match=rule):
        slidebag.check_plugin("tiny.py")


def test_stage_2_refuses_blocks_that_the_features_do_not_use(project):
    blocks = "    def blocks(self, network):\n        return [[]]\n"
    Path("tiny.py").write_text(f"{TINY}\n{blocks}")
    with pytest.raises(SlidebagError, match="do not depend on its trainable blocks"):
        build(on_slides() | {"targets": ["stage2"]})


def test_check_lets_a_plug_ins_download_wait(here, capsys):
    download = "__import__('huggingface_hub').hf_hub_download('nobody/nothing', 'model.safetensors')"
    Path("tiny.py").write_text(TINY.replace("torch.manual_seed(5)", download))
    checked({"plugins": "tiny.py", "cohorts": {"c": {"synthetic": {}}}, "experiments": {"e": {"encoder": "tiny"}}})
    assert "the weights of 'tiny' are not here yet" in capsys.readouterr().out


def test_the_documented_encoder_keeps_the_contract_and_wants_weights(here):
    Path("my_encoder.py").write_text(ENCODER_EXAMPLE)
    slidebag.check_plugin("my_encoder.py")
    with pytest.raises(SlidebagError, match="no weights of its own"):
        slidebag.load_encoder("my_resnet", plugins="my_encoder.py")


@pytest.mark.parametrize(
    ("old", "new", "settings", "message"),
    [
        ("import nn", "import nnn", {}, r"top_tiles\.py, line 1: ImportError"),
        ("import nn", "import", {}, r"top_tiles\.py is not a Python file"),
        ('name = "top_tiles"', "", {}, "defines no component"),
        ("name =", "name: str =", {}, "no type annotation"),
        ('"top_tiles"', '"mean"', {}, "already an aggregator 'mean'"),
        ('"top_tiles"', '"a/b"', {}, "names files"),
        ("keep: int", "top_k: int", {}, "`top_k`, which is a setting of slidebag's own"),
        ('"epochs"', '"epoch"', {}, "in `training`: unknown key 'epoch'. Did you mean 'epochs'"),
        ("keep: int = 16", "keep: int", {}, "aggregator 'top_tiles': keep: this key is required"),
        ("    keep: int", "    needs_coords = True\n    keep: int", {}, "needs the tiles' coordinates"),
        ("", "", {"kept": 3}, "unknown key 'kept'. Did you mean 'keep'"),
        ("", "", {"keep": "many"}, "experiments.mine.keep: input should be a valid integer"),
        ("", "", {"aggregator": "max", "keep": 3}, "`keep` has no effect on max; it belongs to top_tiles"),
        ("", "", {"aggregator": "top-tiles"}, "Did you mean 'top_tiles'"),
    ],
)
def test_mistakes_are_named(example, old, new, settings, message):
    example.write_text(EXAMPLE.replace(old, new))
    with pytest.raises(SlidebagError, match=message):
        planned(on_bags(**settings))


def test_one_configs_plug_ins_do_not_reach_the_next(example):
    planned(on_bags())
    with pytest.raises(SlidebagError, match="unknown name 'top_tiles'"):
        planned(on_bags() | {"plugins": []})
    with pytest.raises(SlidebagError, match=r"gone\.py does not exist"):
        planned(on_bags() | {"plugins": "gone.py"})
