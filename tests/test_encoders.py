"""Features against OpenSlide with eager timm, and checkpoints in their authors' layouts."""

import re
import sys
from pathlib import Path

import h5py
import numpy as np
import openslide
import pytest
import timm
import torch
from helpers import SMALL_ENCODER, cli, damage_tile, tissue_image, write_slide
from safetensors.torch import load_file, save_file
from torchvision import transforms

from slidebag import SlidebagError
from slidebag.devices import has_bfloat16
from slidebag.encoders.ctranspath.stem import ConvStem
from slidebag.features.encoder import TileEncoder
from slidebag.features.weights import fetch_weights
from slidebag.store.specs import Weights

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def load(name, path):
    return TileEncoder(*fetch_weights(Weights(name=name), path), "fp32").optimized(torch.device("cpu"))


def plain(model, images, normalization=IMAGENET):
    with torch.no_grad():
        return model.eval()(transforms.Normalize(*normalization)(images / 255))


def images(side=224):
    return torch.from_numpy(np.stack([tissue_image(side, side, seed) for seed in range(2)])).permute(0, 3, 1, 2)


@pytest.mark.parametrize(
    ("encoder", "mpp", "precision", "least"),
    [
        ("resnet18", 0.5, "fp32", 0.9999),
        ("resnet50_trunc", 0.5, "fp32", 0.9999),
        ("resnet50_trunc", 0.5, "mixed", 0.999),
        ("resnet50_trunc", 1, "fp32", 0.99),
    ],
)
@pytest.mark.parametrize("extra", [True, False], ids=["openvino", "torch"])
def test_features_match_openslide_and_eager_timm(data, tmp_path, monkeypatch, encoder, mpp, precision, least, extra):
    if not extra:
        monkeypatch.setitem(sys.modules, "openvino", None)
    with openslide.OpenSlide(data / "slides/cmu-1-small-region.svs") as source:
        crop = np.asarray(source.read_region((768, 1536), 0, (512, 1024)).convert("RGB"))
    path = write_slide(tmp_path / "a.tif", crop, factors=(1, 4), tile=240)
    cli("encode", path, "--out", tmp_path, "--encoder", encoder, "--mpp", mpp, "--size", 256, "--precision", precision)
    used = "bf16" if precision == "mixed" and has_bfloat16(torch.device("cpu")) else "fp32"
    with h5py.File(tmp_path / "a.h5") as file:
        features, coords, about = file["features"][:], file["coords"][:], dict(file["coords"].attrs)
        assert (file.attrs["format_version"], file.attrs["encoder"], file.attrs["precision"]) == (1, encoder, used)
        assert len(file.attrs["weights_sha256"]) == 64
    assert about == {"ink": 0, "untiled": 0, "patch_size": 256, "patch_size_level0": 512 * mpp, "mpp": mpp}
    model = timm.create_model(f"{encoder.removesuffix('_trunc')}.tv_in1k", pretrained=True, num_classes=0)
    if encoder == "resnet50_trunc":
        model.layer4 = torch.nn.Identity()
    with openslide.OpenSlide(path) as slide:
        tiles = [slide.read_region(corner, 0, (int(512 * mpp),) * 2).convert("RGB") for corner in coords.tolist()]
    batch = torch.stack([transforms.PILToTensor()(transforms.Resize(256)(tile)) for tile in tiles])
    assert torch.cosine_similarity(torch.from_numpy(features), plain(model, batch)).min() >= least


def test_a_timm_model_gets_its_own_normalisation_and_input_size(tmp_path):
    model = timm.create_model("test_vit", num_classes=5)
    torch.save(model.state_dict(), tmp_path / "vit.pth")
    model.reset_classifier(0)
    expected = plain(model, transforms.Resize(160)(images().float()), ((0.5,) * 3,) * 2)
    assert torch.allclose(load("test_vit", tmp_path / "vit.pth")(images()), expected, atol=1e-4)


def test_moco_v3_checkpoint_runs_with_twelve_heads(tmp_path):
    model = timm.create_model("vit_small_patch16_224", num_heads=12, num_classes=0)
    state = {f"module.base_encoder.{name}": value for name, value in model.state_dict().items()}
    extras = ["base_encoder.head.0.weight", "momentum_encoder.cls_token", "predictor.0.weight"]
    torch.save(
        {"epoch": 1, "state_dict": state | {f"module.{name}": torch.ones(1) for name in extras}}, tmp_path / "a.pth.tar"
    )
    save_file(model.state_dict(), tmp_path / "hub.safetensors")
    for file in ("a.pth.tar", "hub.safetensors"):
        encoder = load("vit_small_mocov3", tmp_path / file)
        assert torch.allclose(encoder(images()), plain(model, images()), atol=1e-4)
    assert sum(parameter.numel() for parameter in encoder.parameters()) == 21_665_664


def test_ctranspath_checkpoint_in_the_old_timm_layout(tmp_path, monkeypatch):
    model = timm.create_model("swin_tiny_patch4_window7_224", embed_layer=ConvStem, num_classes=0)
    old = {
        re.sub(r"layers\.(\d)\.downsample", lambda match: f"layers.{int(match[1]) - 1}.downsample", name): value
        for name, value in model.state_dict().items()
    }
    old |= {
        "layers.0.blocks.1.attn_mask": torch.ones(1),
        "layers.0.blocks.0.attn.relative_position_index": torch.ones(1),
    }
    assert {"patch_embed.proj.6.bias", "patch_embed.proj.4.running_mean", "layers.0.downsample.norm.bias"} <= set(old)
    torch.save({"model": old}, tmp_path / "ctranspath.pth")
    monkeypatch.setattr("timm.models.load_state_dict_from_hf", lambda *_, **__: model.state_dict())
    for source in (tmp_path / "ctranspath.pth", None):
        encoder = load("ctranspath", source)
        assert torch.allclose(encoder(images()), plain(model, images()), atol=1e-4)
    assert sum(parameter.numel() for parameter in encoder.parameters()) == 27_520_038


def test_other_key_names_never_leave_random_weights(small_weights, tmp_path):
    save_file(
        {f"backbone.{name}": value for name, value in load_file(small_weights).items()}, tmp_path / "a.safetensors"
    )
    with pytest.raises(SlidebagError, match=r"a\.safetensors does not fit 'test_resnet': it lacks conv1"):
        load("test_resnet", tmp_path / "a.safetensors")


class Payload:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_loading_never_runs_code(here):
    from slidebag.features.importing import read_foreign

    torch.save({"x": Payload()}, "a.pt")
    for read in (lambda path: load("resnet18", path), read_foreign):
        with pytest.raises(SlidebagError, match="run code"):
            read(Path("a.pt"))
    assert not Path("ran").exists()


def test_unreachable_weights_and_unknown_names_say_what_to_do(monkeypatch):
    def refuse(*_, **__):
        raise ConnectionError("no route")

    monkeypatch.setattr("timm.models.load_state_dict_from_hf", refuse)
    with pytest.raises(SlidebagError, match=r"no route.*`weights:`"):
        load("ctranspath", None)
    with pytest.raises(SlidebagError, match="Did you mean 'resnet50_trunc'"):
        load("resnet50_trunk", None)


@pytest.fixture
def encode(small_weights, here):
    return lambda *more: cli("encode", *more, "--out", "out", *SMALL_ENCODER, "--weights", small_weights, "--size", 128)


def test_undecodable_tiles_are_counted_until_there_are_too_many(encode):
    path = write_slide(Path("a.tif"), tissue_image(640, 640), factors=(1,), tile=128)
    damage_tile(path, 7)
    encode(path)
    with h5py.File("out/a.h5") as file:
        assert (file.attrs["dropped_tiles"], len(file["features"])) == (1, 24)
        assert [256, 128] not in file["coords"][:].tolist()
    damage_tile(path, 8)
    with pytest.raises(SlidebagError, match="2 of its 25 tiles"):
        encode(path, "--overwrite")


def test_encode_finishes_good_slides_skips_done_ones_and_overwrites_nothing(encode):
    write_slide(Path("a.1.tif"), tissue_image(256, 256))
    Path("a.0.svs").write_text("not a slide")
    with pytest.raises(SlidebagError, match=r"a\.0\.svs is not a readable slide"):
        encode("a.0.svs", "a.1.tif")
    written = Path("out/a.1.h5").stat().st_mtime_ns
    encode("a.1.tif")
    with pytest.raises(SlidebagError, match="--overwrite"):
        encode("a.1.tif", "--mpp", 1)
    assert Path("out/a.1.h5").stat().st_mtime_ns == written
    with pytest.raises(SlidebagError, match="collide"):
        encode("a.1.tif", "other/a.1.svs")


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("bn1.weight", np.nan, r"bad\.safetensors has NaN or infinite values in bn1"),
        ("bn1.weight", 3e38, r"a\.tif has features that are NaN"),
        ("layer2.0.bn1.running_var", -1, r"a\.tif has features that are NaN"),
    ],
)
def test_non_finite_features_are_never_written(small_weights, here, precision, name, value, message):
    state = load_file(small_weights)
    state[name][:] = value
    save_file(state, "bad.safetensors")
    write_slide(Path("a.tif"), tissue_image(256, 256))
    with pytest.raises(SlidebagError, match=message):
        cli(
            "encode",
            "a.tif",
            "--out=out",
            *SMALL_ENCODER,
            "--weights=bad.safetensors",
            "--precision",
            precision,
        )
    assert not list(Path("out").glob("*.h5"))
