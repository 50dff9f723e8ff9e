"""Feature files in place of slides: slidebag's own, and other tools' on their slides."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import SMALL_ENCODER, build, built_in, cli, small_config, stored

from slidebag import SlidebagError, load_model, open_slide
from slidebag.features.hdf5 import read_grid
from slidebag.features.placing import foreign_grid


def config(weights):
    return small_config(weights) | {"targets": ["main", "baseline"]}


@pytest.fixture(scope="module")
def built(tmp_path_factory, drawn, small_weights):
    folder = built_in(tmp_path_factory.mktemp("files"), drawn[:12], config(small_weights))
    (folder / "config.yaml").write_text(yaml.safe_dump(config(small_weights)))
    return folder


@pytest.fixture
def encode(built, here, drawn, small_weights):
    def run(*options, out="own"):
        cli(
            "encode",
            drawn[0]["path"],
            "--out",
            out,
            *SMALL_ENCODER,
            "--weights",
            small_weights,
            "--mpp=1",
            "--size=64",
            *options,
        )
        return Path(out, "s00.h5")

    return run


def test_predict_takes_features_of_its_own_encoder(built, encode, drawn):
    model, slides = built / "results/models/baseline", drawn[0]["path"].parent
    cli("predict", model, drawn[0]["path"], "--out=pixels")
    cli("predict", model, encode().parent, "--out=features", "--slides", slides)
    columns = ["slide_id", "p_tumor", "tiles", "training_slide"]
    assert pd.read_csv("features/predictions.csv")[columns].equals(pd.read_csv("pixels/predictions.csv")[columns])
    for name in ("s00.geojson", "s00.heatmap.png", "s00.top_tiles.png"):
        assert Path("features", name).read_bytes() == Path("pixels", name).read_bytes()
    Path("others").mkdir()
    shutil.copy(drawn[1]["path"], "others/s00.tif")
    with pytest.raises(SlidebagError, match="was not made from"):
        cli("predict", model, "own/s00.h5", "--out=wrong", "--slides=others")


def test_features_of_format_1_are_known_by_their_key(built, encode, drawn):
    with h5py.File(path := encode(), "r+") as file:
        del file.attrs["recipe"], file.attrs["fingerprint"]
    model = load_model(built / "results/models/baseline")
    found, expected = model.predict(path), model.predict(drawn[0]["path"])
    assert (found.probabilities, found.training_slide) == (expected.probabilities, expected.training_slide)


@pytest.mark.parametrize("option", ["--size=32", "--stain=reinhard", "--normalization=.5,.5,.5/.2,.2,.2", None])
def test_any_other_features_of_that_width_are_refused(built, encode, option):
    path = encode(option or "--cpu")
    if not option:
        with h5py.File(path, "r+") as file:
            file.attrs.clear()
    with pytest.raises(SlidebagError, match=r"s00\.h5 has another encoder.*64 px at 1 µm/px"):
        load_model(built / "results/models/baseline").predict(path)


@pytest.fixture(scope="module")
def exported(built):
    """Each tool's folder of feature files."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(built)
        for tool in ("clam", "trident", "stamp"):
            cli("export", "baseline", "--format", tool, "--out", tool)
    return {tool: next(path for path in (built / tool).rglob("s00.h5")).parent for tool in ("clam", "trident", "stamp")}


@pytest.mark.parametrize("tool", ["clam", "trident", "stamp"])
def test_each_tools_coordinates_land_on_the_same_tiles(exported, encode, drawn, tool):
    own = read_grid(encode())
    with open_slide(drawn[0]["path"]) as slide:
        grid = foreign_grid(exported[tool] / "s00.h5", slide)
    assert (grid.coords.tolist(), grid.footprint) == (own.coords.tolist(), own.footprint)


def test_early_stamp_files_and_coordinates_that_do_not_fit(here, drawn):
    def grid_of(coords, name="feats", mpp=2):
        with h5py.File("a.h5", "w") as file:
            file[name], file["coords"] = np.ones((3, 4)), np.array(coords)
        with open_slide(drawn[0]["path"], mpp) as slide:
            return foreign_grid(Path("a.h5"), slide)

    grid = grid_of([[0, 0], [224, 0], [224, 224]])
    assert (grid.coords.tolist(), grid.footprint) == ([[0, 0], [128, 0], [128, 128]], 128)
    for coords, message in (([[0, 0], [64, 0], [90_000, 0]], "lie outside"), ([[0, 0]], "not an x and a y")):
        with pytest.raises(SlidebagError, match=message):
            grid_of(coords, "features")


def test_imported_features_with_their_slides_give_heatmaps(built, exported, here, drawn, small_weights):
    pd.DataFrame(drawn[:12]).drop(columns="path").to_csv("samples.csv", index=False)
    imported, slides = config(small_weights), drawn[0]["path"].parent
    imported["cohorts"]["own"] = {"samples": "samples.csv", "features": exported["stamp"]}
    build(imported)
    assert "attention_auc" not in pd.read_csv("results/tables/main.csv").dropna(axis=1)
    before = stored("features", "runs")
    imported["cohorts"]["own"]["slides"] = slides
    build(
        imported
        | {
            "figures": {"chosen": {"kind": "selection", "experiment": "stage1"}},
            "targets": ["main", "baseline", "chosen"],
        }
    )
    assert before.items() <= stored("features", "runs").items()
    assert pd.read_csv("results/tables/main.csv").attention_auc.between(0, 1).all()
    cli("predict", "results/models/baseline", exported["stamp"] / "s00.h5", "--out=theirs", "--slides", slides)
    cli("predict", built / "results/models/baseline", drawn[0]["path"], "--out=ours")
    theirs, ours = (
        sorted(str(tile["geometry"]) for tile in json.loads(Path(folder, "s00.geojson").read_text())["features"])
        for folder in ("theirs", "ours")
    )
    assert theirs == ours
    assert Path("theirs/s00.top_tiles.png").exists()
