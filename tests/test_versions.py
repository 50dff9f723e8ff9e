"""A stored result must not change under its old key.

versions.json holds a few numbers of each kind of result, with the version that gave them. After raising a version,
record them again: SLIDEBAG_RECORD=1 pytest tests/test_versions.py
"""

import json
import os
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import GLASS, bag_config, build, network, stage, tissue_image, write_bags, write_sheet, write_slide

from slidebag import open_slide
from slidebag.aggregators.base import AGGREGATORS
from slidebag.encoders.base import ENCODERS
from slidebag.features.encoder import TileEncoder
from slidebag.features.extraction import Feed, Pass
from slidebag.features.family import Family
from slidebag.files import load_about, load_arrays, save_arrays
from slidebag.mil.bags import Bag
from slidebag.records import digest
from slidebag.slides.grid import Grid, lay_tiles
from slidebag.store.specs import Corruption, Dictionary, Features, Prediction, Run, Tiling
from slidebag.store.tasks import TileTask
from slidebag.transforms.base import STAINS

RECORD = Path(__file__).with_name("versions.json")


def assert_unchanged(name, version, values):
    """Any eight directions of the result, to within what other hardware rounds differently."""
    values = np.asarray(values, float).ravel()
    directions = np.random.default_rng(0).normal(size=(8, len(values)))
    sketch = (directions @ values / np.linalg.norm(values)).round(5).tolist()
    found = {"version": version, "size": len(values), "sketch": [*sketch, round(np.log(np.linalg.norm(values)), 5)]}
    record = json.loads(RECORD.read_text()) if RECORD.exists() else {}
    if os.environ.get("SLIDEBAG_RECORD") and record.get(name, {}).get("version") != version:
        record[name] = found
        lines = [f" {json.dumps(key)}: {json.dumps(value)}" for key, value in sorted(record.items())]
        RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    assert record[name]["version"] == version, "record the new version's results"
    assert record[name]["size"] == found["size"], f"{name} changed: raise its version"
    assert found["sketch"] == pytest.approx(record[name]["sketch"], abs=2e-3), f"{name} changed: raise its version"


def fixed_encoder(name, size=None):
    """Weights that follow from their names alone."""
    arrays = {}
    for key, value in ENCODERS[name]().build({}).state_dict().items():
        draws = np.random.default_rng(zlib.crc32(key.encode())).normal(size=value.shape)
        scaled = draws / value[0].numel() ** 0.5 if value.ndim > 1 else 0.1 * draws + key.endswith(("weight", "var"))
        arrays[key] = np.asarray(scaled).astype(value.numpy().dtype)
    about = {"name": name, "architecture": name, "arguments": {}, "mean": [0.5] * 3, "std": [0.25] * 3}
    return TileEncoder(arrays, about | {"input_size": size}, "fp32")


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    """Tissue that fades into the glass, beside a stroke of ink."""
    fading = np.linspace(1, 0, 2400)[None, :, None] * (np.arange(640) < 500)[:, None, None]
    image = (GLASS + fading * (tissue_image(640, 2400).astype(int) - GLASS)).astype(np.uint8)
    image[520:600, :900] = 30, 130, 100
    with open_slide(write_slide(tmp_path_factory.mktemp("fixed") / "a.tif", image, compression="zlib")) as opened:
        yield opened


@pytest.mark.parametrize("mode", ["solid", "cytology"])
def test_tiles(slide, mode):
    assert_unchanged(f"tiles {mode}", TileTask.VERSION, lay_tiles(slide, Tiling(size=64, tissue=mode)).coords)


TRANSFORMS = {
    "plain": {},
    "macenko": {"stain": "macenko"},
    "reinhard": {"stain": "reinhard"},
    "mocov2": {"augment": "mocov2"},
    "random_look": {"augment": "random_look"},
    "rotate_crop": {"augment": "rotate_crop"},
    "corrupted": {"corruption": Corruption(names=("jpeg", "brightness", "hue"), severity=2)},
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_features_and_their_order(slide, name):
    grid = Grid(np.array([(x, y) for y in (0, 192) for x in range(0, 2300, 192)]), 64, 64, 0.5)
    family = Family([fixed_encoder("resnet18")], torch.device("cpu"))
    feed = Feed(family, [Features(tiling=Tiling(size=64), **TRANSFORMS[name])], [""])
    (found,) = Pass(slide, grid, [feed], "a").in_memory()
    assert_unchanged(f"features {name}", Features.VERSION, found.features)
    assert_unchanged("row order", Features.VERSION, list(map(grid.coords.tolist().index, found.grid.coords.tolist())))


@pytest.mark.parametrize("name", [name for name, encoder in ENCODERS.items() if not encoder.pooling])
def test_built_in_encoders(name):
    """test_recipes.py holds the others to their authors' recipes."""
    image = torch.from_numpy(tissue_image(224, 224)).permute(2, 0, 1)[None]
    assert_unchanged(f"encoder {name}", ENCODERS[name].version, fixed_encoder(name)(image))


@pytest.mark.parametrize("name", [*AGGREGATORS, "vib", "ibmil"])
def test_runs_dictionaries_and_predictions(here, name, monkeypatch):
    monkeypatch.setattr("slidebag.cohorts.samples.slide_fingerprint", lambda path, _: digest(path.name))
    monkeypatch.setattr("slidebag.store.locations.slide_fingerprint", lambda path: digest(path.name))
    rows = write_bags(18, signal=6, shape=(12, 8))
    write_sheet("samples.csv", [row | {"split": ("train", "val", "test")[n // 6]} for n, row in enumerate(rows)])
    config = bag_config({"rows": ["chosen"]})
    config["experiments"]["base"] |= {"seeds": 1, "lr": 1e-3}
    config["experiments"]["chosen"] = {"from": "base"} | {
        "vib": {"method": "vib", "top_k": 4},
        "ibmil": {"method": "ibmil", "clusters": 2},
        "transmil": {"aggregator": name, "width": 16, "landmarks": 4},
    }.get(name, {"aggregator": name})
    (scored,) = build(config).output("table", "main").task.cells[0].runs
    history = load_about(scored.run)
    assert_unchanged(f"run {name}", Run.VERSION, history["train_loss"] + history["val_loss"])
    probabilities = load_arrays(scored.prediction)["slides.probabilities"]
    assert_unchanged(f"prediction {name}", [Run.VERSION, Prediction.VERSION], probabilities)
    if scored.dictionary:
        assert_unchanged("dictionary", Dictionary.VERSION, load_arrays(scored.dictionary)["entries"])


def test_stage_2(here, slide):
    from slidebag.methods.vib.end_to_end import EndToEnd
    from slidebag.mil.bags import Bags
    from slidebag.mil.training import fit

    chosen = stage("finetune", aggregator="abmil", epochs=2)
    encoder = fixed_encoder("resnet18").unfreeze(1)
    torch.manual_seed(0)
    model = EndToEnd(encoder, network(chosen, 512), 1e-5, 1 << 30)
    bags = Bags(lambda x: Bag.of([slide.read_tiles([(x, 0), (x, 64)], 0.5, 64)]), torch.device("cpu"), 1 << 30)
    history = fit(model, bags, [(0, 1), (1500, 0)], [(200, 1), (1700, 0)], chosen.training, 0)
    assert_unchanged("run finetune", Run.VERSION, history.train_loss + history.val_loss)


def test_fine_tuning_on_tiles(here, slide):
    from slidebag.methods.tile_finetune.classifier import TileClassifier
    from slidebag.methods.tile_finetune.evidence import fit_probe
    from slidebag.methods.tile_finetune.pool import Chosen
    from slidebag.methods.tile_finetune.training import TileTrainer
    from slidebag.methods.vib.end_to_end import EndToEnd

    chosen, encoder = stage("tile_finetune"), fixed_encoder("resnet18").unfreeze(1)
    tiles = [slide.read_tiles([(x, y) for y in range(0, 256, 32)], 0.5, 32) for x in (1500, 0)]
    features, rows = torch.tensor(np.random.default_rng(0).normal(size=(16, 512))).float(), torch.arange(16)[:, None]
    probe, pools = fit_probe(features.clone(), [8, 8], rows > 13, None), []  # guessing labels would amplify rounding
    for label, evidence in enumerate(probe(features).split(8)):
        save_arrays(Path(str(label)), {"tiles": tiles[label]}, {})
        pools.append(Chosen(Path(str(label)), label, evidence, evidence.median(0).values, None))
    model = EndToEnd(encoder, TileClassifier(512, 2, 0, network(chosen, 512).objective), 1e-7, 1 << 30)
    history = TileTrainer(model, pools, pools, chosen.training.but(lr=1e-7)).fit(probe, 0, None)
    assert_unchanged("run tile_finetune", chosen.kind.version, history.train_loss + history.val_loss)


def test_cagan(here, slide):
    stain, tiles = STAINS["cagan"](stain_width=2, stain_steps=2), slide.read_tiles([(0, 0), (900, 0)], 0.5, 32)
    generator = stain.learn(torch.from_numpy(tiles).split(1), None, torch.device("cpu"), Path("progress"))
    with torch.no_grad():
        assert_unchanged("cagan", stain.version, generator.eval()(torch.from_numpy(tiles).permute(0, 3, 1, 2)))
