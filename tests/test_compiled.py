"""ResNets through OpenVINO, in fp32 and in int8, against torch."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
import yaml
from helpers import SMALL_ENCODER, build, cli, command, small_config, tissue_image, write_sheet, write_slide

from slidebag import SlidebagError, load_model
from slidebag.features.compiled import Compiled, calibrate
from slidebag.features.encoder import TileEncoder
from slidebag.features.family import Family
from slidebag.features.hdf5 import read_about, read_features
from slidebag.features.weights import fetch_weights
from slidebag.store.specs import Weights

CPU = torch.device("cpu")


def random_encoder(name, folder, **arguments):
    torch.manual_seed(0)
    network = timm.create_model(name, zero_init_last=False, **arguments)
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.running_mean.normal_(0, 0.1)
            layer.running_var.uniform_(0.5, 1.5)
    torch.save(network.state_dict(), folder / "a.pt")
    return TileEncoder(*fetch_weights(Weights(name=name, arguments=arguments), folder / "a.pt"))


@pytest.mark.parametrize("side", [64, 75])
@pytest.mark.parametrize(
    ("name", "arguments"),
    [("test_resnet", {}), ("resnet18", {"output_stride": 8}), ("resnet14t", {"cardinality": 4, "base_width": 8})],
    ids=["deep stem", "dilated", "grouped"],
)
@torch.no_grad()
def test_plain_resnets_equal_torch_whatever_the_batch(tmp_path, name, arguments, side):
    encoder = random_encoder(name, tmp_path, **arguments)
    images = torch.from_numpy(np.stack([tissue_image(side, side, seed) for seed in range(19)])).permute(0, 3, 1, 2)
    assert encoder.is_plain_resnet
    expected, family = encoder(images), Family([encoder], CPU)
    compiled, rounded = (Compiled(family, side, "fp32", each) for each in ({}, calibrate(family, images[:8])[1]))
    torch.testing.assert_close(compiled(images), expected, atol=1e-4, rtol=1e-4)
    assert 0.99 < torch.cosine_similarity(rounded(images), expected).min() < 1 - 1e-6
    assert torch.equal(rounded(images[17:]), rounded(images)[17:])


@pytest.mark.parametrize("name", ["seresnet18", "resnetblur18", "res2net50_26w_4s", "resnet50_gn", "test_vit"])
def test_other_models_are_refused_in_int8(name):
    arrays = {key: value.numpy() for key, value in timm.create_model(name, num_classes=0).state_dict().items()}
    about = {"name": name, "architecture": name, "arguments": {}, "mean": [0] * 3, "std": [1] * 3}
    with pytest.raises(SlidebagError, match=f"only with plain ResNets, and '{name}' is not one"):
        TileEncoder(arrays, about, "int8")


@pytest.mark.parametrize("encoder", ["resnet18", "resnet50_trunc"])
def test_int8_features_of_real_tissue_are_close_and_kept_apart(data, here, encoder):
    arguments = "encode", data / "slides/cmu-1-small-region.svs", "--encoder", encoder, "--size", 192
    for precision in ("fp32", "int8"):
        cli(*arguments, "--out", precision, "--precision", precision)
    exact, rounded = (next(Path(precision).glob("*.h5")) for precision in ("fp32", "int8"))
    cosines = torch.cosine_similarity(*(torch.from_numpy(read_features(path)) for path in (exact, rounded)))
    assert len(cosines) > 40
    assert cosines.mean() >= 0.99
    assert read_about(rounded)["precision"] == "int8"
    with pytest.raises(SlidebagError, match="other settings"):
        cli(*arguments, "--out", "fp32", "--precision", "int8")


@pytest.fixture
def int8_config(here, drawn, small_weights):
    write_sheet("samples.csv", drawn[:12])
    config = small_config(small_weights)
    config["experiments"]["baseline"] |= {"precision": "int8", "seeds": 1, "epochs": 1}
    return config


def test_an_int8_model_predicts_what_its_table_did(int8_config, drawn):
    build(int8_config | {"tables": {"main": {"rows": ["stage3"]}}, "targets": ["main", "stage3"]})
    assert {read_about(path)["precision"] for path in Path("results/store/features").glob("*/*.h5")} == {"int8"}
    expected = pd.read_csv("results/predictions/main.csv").set_index("slide_id").p_tumor["s02"]
    found = load_model("results/models/stage3").predict(drawn[2]["path"])
    assert found.probabilities["tumor"] == pytest.approx(expected, abs=1e-6)


def test_check_says_when_the_extra_is_missing(int8_config, monkeypatch):
    Path("config.yaml").write_text(yaml.safe_dump(int8_config))
    monkeypatch.setitem(sys.modules, "openvino", None)
    with pytest.raises(SlidebagError, match="`openvino` extra"):
        cli("check", "config.yaml")


def test_features_that_disagree_with_torchs_are_never_written(here, small_weights, monkeypatch):
    write_slide(Path("a.tif"), tissue_image(512, 512))
    arguments = "encode", "a.tif", *SMALL_ENCODER, "--weights", small_weights
    arguments += ("--precision=fp32",)
    cli(*arguments, "--out", "sound")
    original = Compiled.__call__
    monkeypatch.setattr(Compiled, "__call__", lambda self, images: original(self, images).flip(1))
    cli(*arguments, "--out", "faulty")
    np.testing.assert_allclose(read_features(Path("faulty/a.h5")), read_features(Path("sound/a.h5")), atol=1e-4)
    with pytest.raises(SlidebagError, match=r"a\.tif: int8 changes the features .* too much"):
        cli(*arguments, "--out", "int8", "--precision", "int8")


def test_openvinos_telemetry_is_never_loaded(here, small_weights):
    write_slide(Path("a.tif"), tissue_image(256, 256))
    arguments = "encode", "a.tif", "--out", ".", *SMALL_ENCODER, "--weights", small_weights
    output = command(sys.executable, "-v", "-m", "slidebag", *arguments, "--precision", "int8")
    assert "import 'openvino.opset13'" in output
    assert "import 'openvino_telemetry" not in output
