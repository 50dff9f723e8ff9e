"""Commands replace and delete only what is theirs, and a damaged model predicts nothing."""

import csv
import json
import shutil
from pathlib import Path
from unittest.mock import Mock

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from helpers import SMALL_ENCODER, bag_config, build, built_in, cli, small_config, write_bags, write_sheet

import slidebag
from slidebag import SlidebagError
from slidebag.files import load_about, load_arrays, save_arrays


def config(weights):
    found = small_config(weights)
    return found | {"experiments": {"baseline": found["experiments"]["baseline"]}, "targets": ["baseline"]}


@pytest.fixture(scope="module")
def finished(tmp_path_factory, drawn, small_weights):
    return built_in(tmp_path_factory.mktemp("model"), drawn[:16], config(small_weights))


@pytest.fixture
def model(finished, here):
    return shutil.copytree(finished / "results/models/baseline", Path("model"))


def table():
    return list(csv.DictReader(Path("out/predictions.csv").read_text().splitlines(keepends=True)))


def files():
    return {path: path.read_bytes() for path in Path("out").rglob("[!.]*.*")}


@pytest.mark.parametrize("other", ["another slide", "junk"])
def test_predict_keeps_an_earlier_slide_of_the_same_name(model, drawn, other):
    cli("predict", model, drawn[0]["path"], "--out", "out")
    before = files()
    Path("s00.svs").write_bytes(b"junk" if other == "junk" else drawn[1]["path"].read_bytes())
    with pytest.raises(SlidebagError, match=r"s00\.svs is not (the slide 's00'|a readable)"):
        cli("predict", model, "s00.svs", "--out", "out")
    assert files() == before
    cli("predict", model, drawn[0]["path"], "--out", "out")
    assert files() == before


def test_predict_keeps_the_users_columns(model, drawn):
    cli("predict", model, drawn[0]["path"], "--out", "out")
    own = {"Comment": "recut,\nsee é", "Score": "-1", "Agrees": "=B2=C2", "note": "checked"}
    write_sheet("out/predictions.csv", [table()[0] | own])
    cli("predict", model, drawn[0]["path"], drawn[1]["path"], "--out", "out")
    first, second = table()
    assert own.items() <= first.items() and (second["slide_id"], second["Comment"]) == ("s01", "")
    Path("out/predictions.csv").write_text(Path("out/predictions.csv").read_text().replace(",", ";"))
    before = files()
    with pytest.raises(SlidebagError, match="no longer as slidebag wrote it"):
        cli("predict", model, drawn[2]["path"], "--out", "out")
    assert files() == before


def test_rows_that_wait_to_be_saved_outlive_an_interruption_and_spare_another_calls(model, drawn, monkeypatch):
    seen = []

    def draw(*arguments):
        seen.append(len(table()) if seen else 0)
        if len(seen) == 4:
            write_sheet("out/predictions.csv", [*table(), table()[0] | {"slide_id": "other"}])
            raise KeyboardInterrupt

    monkeypatch.setattr("slidebag.commands.prediction_table.PAUSE", 1e9)
    monkeypatch.setattr("slidebag.commands.predict.save_pictures", draw)
    cli("predict", model, *(row["path"] for row in drawn[:5]), "--out", "out")
    assert seen == [0, 1, 1, 1]
    assert [row["slide_id"] for row in table()] == ["s00", "other", "s01", "s02"]


def test_a_closed_pipe_is_blamed_on_no_slide(model, drawn, monkeypatch):
    monkeypatch.setattr("slidebag.commands.predict._warnings", Mock(side_effect=BrokenPipeError))
    with pytest.raises(BrokenPipeError):
        cli("predict", model, drawn[0]["path"], drawn[1]["path"], "--out", "out")
    assert [(row["slide_id"], row["error"]) for row in table()] == [("s00", "")]


def test_encode_keeps_an_earlier_slide_of_the_same_name(here, drawn, small_weights):
    options = "--out", "out", *SMALL_ENCODER, "--weights", small_weights, "--mpp", 1, "--size", 64
    cli("encode", drawn[0]["path"], *options)
    Path("out/s01.h5").write_text("somebody's notes")
    before = files()
    with pytest.raises(SlidebagError, match=r"(?s)s00\.h5 is of another slide.*s01\.h5 was made by another tool"):
        cli("encode", shutil.copy(drawn[2]["path"], "s00.tif"), drawn[1]["path"], *options)
    assert files() == before
    cli("encode", "s00.tif", *options, "--overwrite")
    assert files() != before


def test_prune_deletes_none_of_the_users_files(finished, here, small_weights):
    shutil.copytree(finished, here, dirs_exist_ok=True)
    mask, features = next(Path("results/masks").rglob("*.jpg")), next(Path("results/store/features").iterdir())
    own = [Path("results/masks/notes.txt"), mask.with_stem(f"fixed-{mask.stem}"), features / "umap.h5"]
    own += [Path("results/models/baseline/card.md")]
    for path in own:
        path.write_text("mine")
    other = config(small_weights) | {"targets": None, "tables": {}}
    other["cohorts"]["own"]["tiles"]["size"] = 32
    other["experiments"] = {"renamed": other["experiments"]["baseline"]}
    Path("other.yaml").write_text(yaml.safe_dump(other))
    cli("prune", "other.yaml", "--delete")
    folders = "results/masks", "results/store/features", "results/models"
    assert {path for folder in folders for path in Path(folder).rglob("*") if path.is_file()} == set(own)


@pytest.mark.parametrize("number", range(3))
def test_a_model_with_zeroed_bytes_is_refused(model, number):
    path = sorted(model.glob("*.safetensors"))[number]
    path.write_bytes(path.read_bytes()[:-64] + bytes(64))
    with pytest.raises(SlidebagError, match=f"{path.name} is damaged"):
        slidebag.load_model(model)


def as_format_1(index):
    return {"format": 1} | {name: index[name] for name in ("files", "diverged", "model")}


def test_weights_that_are_not_finite_are_refused_without_checksums_too(model):
    (model / "model.json").write_text(json.dumps(as_format_1(json.loads((model / "model.json").read_text()))))
    slidebag.load_model(model)
    path = model / "01-aggregator.safetensors"
    save_arrays(path, {name: array * np.nan for name, array in load_arrays(path).items()}, load_about(path))
    with pytest.raises(SlidebagError, match="NaN or infinite"):
        slidebag.load_model(model)


@pytest.mark.parametrize("old_format", [False, True])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"width": 32', '"width": 33'),
        ('"width": 32', '"width": null'),
        ('"clam_sb"', '"dsmil"'),
        ('"normal", "tumor"', '"normal"'),
        ('"argmax"', '"youden"'),
        ('"runs": [', '"runs": [1, '),
        ("{", "["),
    ],
)
def test_an_edited_index_is_refused_by_name(model, old, new, old_format):
    index = json.loads((model / "model.json").read_text())
    text = json.dumps(as_format_1(index) if old_format else index)
    assert old in text
    (model / "model.json").write_text(text.replace(old, new))
    with pytest.raises(SlidebagError, match=r"model\.json"):
        slidebag.load_model(model)


def test_predict_says_which_slides_the_model_has_seen(model, drawn, capsys):
    slides = [shutil.copy(drawn[number]["path"], f"{name}.tif") for name, number in (("a", 0), ("b", 4), ("c", 2))]
    cli("predict", model, *slides, "--out", "out")
    assert [drawn[number]["split"] for number in (0, 4, 2)] == ["train", "val", "test"]
    assert [row["training_slide"] for row in table()] == ["yes", "yes", "no"]
    assert capsys.readouterr().out.count("saw this slide in training") == 2
    assert "s00" not in (model / "model.json").read_text()


def test_a_training_bag_is_known_in_another_format_and_overflow_is_refused(here):
    write_sheet("samples.csv", write_bags(40))
    build(bag_config() | {"targets": ["base"]})
    with h5py.File("bags/s003.h5") as file:
        torch.save(torch.from_numpy(file["features"][:]).flip(0).half(), "copy.pt")
    torch.save(torch.randn(6, 8), "new.pt")
    torch.save(torch.full((6, 8), 3e38), "huge.pt")
    with pytest.raises(SlidebagError, match=r"huge\.pt gets no finite prediction"):
        cli("predict", "results/models/base", "copy.pt", "new.pt", "huge.pt", "--out", "out")
    found = pd.read_csv("out/predictions.csv", na_filter=False)
    assert (found.training_slide.tolist(), found.prediction[2]) == (["yes", "no", ""], "")
