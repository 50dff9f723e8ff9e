"""Named encoders against their authors' instructions, restated here, on narrow networks with random weights."""

import json
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import timm
import torch
import transformers
import yaml
from helpers import cli, small_config, tissue_image, write_sheet, write_slide
from huggingface_hub import errors
from PIL import Image
from safetensors.torch import save_file
from timm.layers import SwiGLUPacked
from torchvision import transforms as T

from slidebag import SlidebagError, load_encoder
from slidebag.encoders.base import ENCODERS
from slidebag.encoders.hub import NotDownloaded
from slidebag.features.encoder import TileEncoder
from slidebag.features.hdf5 import read_about, read_features, read_grid
from slidebag.features.weights import fetch_weights, unloaded
from slidebag.graph import resources
from slidebag.store.specs import Features, Weights

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
HALF = (0.5,) * 3, (0.5,) * 3
OPTIMUS = (0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517)
LUNIT = (0.70322989, 0.53606487, 0.66096631), (0.21716536, 0.26081574, 0.20723464)
BILINEAR, BICUBIC = [T.Resize(224)], [T.Resize(224, T.InterpolationMode.BICUBIC)]
CROPPED = [T.Resize(256, T.InterpolationMode.BICUBIC), T.CenterCrop(224)]
SWIGLU = {"mlp_layer": SwiGLUPacked, "act_layer": torch.nn.SiLU}
SCALED = {"init_values": 1e-5}
REGISTERS = SCALED | {"reg_tokens": 4, "no_embed_class": True}
GIANT = SCALED | SWIGLU | {"mlp_ratio": 5.33334}
VIRCHOW = SCALED | SWIGLU | {"mlp_ratio": 5.3375}

# Width, depth, heads, patch; other arguments; resizing; normalisation; whether the patches' mean is joined; tile.
ON_TIMM = {
    "uni": ((1024, 24, 16, 16), SCALED, BILINEAR, IMAGENET, False, 256),
    "uni2": ((1536, 24, 24, 14), GIANT | REGISTERS | {"reg_tokens": 8}, BILINEAR, IMAGENET, False, 256),
    "virchow": ((1280, 32, 16, 14), VIRCHOW, BICUBIC, IMAGENET, True, 224),
    "virchow2": ((1280, 32, 16, 14), VIRCHOW | {"reg_tokens": 4}, BICUBIC, IMAGENET, True, 224),
    "h_optimus_0": ((1536, 40, 24, 14), GIANT | REGISTERS, BILINEAR, OPTIMUS, False, 224),
    "h_optimus_1": ((1536, 40, 24, 14), GIANT | REGISTERS, BILINEAR, OPTIMUS, False, 224),
    "h0_mini": ((768, 12, 12, 14), GIANT | REGISTERS, BILINEAR, OPTIMUS, False, 224),
    "gigapath": ((1536, 40, 24, 16), GIANT, CROPPED, IMAGENET, False, 256),
    "kaiko_vits16": ((384, 12, 6, 16), {}, BILINEAR, HALF, False, 256),
    "kaiko_vits8": ((384, 12, 6, 8), {}, BILINEAR, HALF, False, 256),
    "kaiko_vitb16": ((768, 12, 12, 16), {}, BILINEAR, HALF, False, 256),
    "kaiko_vitb8": ((768, 12, 12, 8), {}, BILINEAR, HALF, False, 256),
    "kaiko_vitl14": ((1024, 24, 16, 14), REGISTERS | {"img_size": 518}, BILINEAR, HALF, False, 256),
    "lunit_vits16": ((384, 12, 6, 16), {}, BILINEAR, LUNIT, False, 224),
    "lunit_vits8": ((384, 12, 6, 8), {}, BILINEAR, LUNIT, False, 224),
    "dinov2_small": ((384, 12, 6, 14), SCALED | {"img_size": 518}, BICUBIC, IMAGENET, False, 256),
}
ON_TRANSFORMERS = {
    "phikon": ((768, 12, 12, 16), {"model_type": "vit", "layer_norm_eps": 1e-6}, BILINEAR, IMAGENET, False, 224),
    "phikon_v2": ((1024, 24, 16, 16), {"model_type": "dinov2", "image_size": 224}, BILINEAR, IMAGENET, False, 224),
    "midnight": (
        (1536, 40, 24, 14),
        {"model_type": "dinov2", "image_size": 518, "use_swiglu_ffn": True},
        BILINEAR,
        HALF,
        True,
        224,
    ),
}


def noisy_tile(side):
    """With fine detail, so that each way of resizing gives other pixels."""
    return (tissue_image(side, side) * 0.7 + np.random.default_rng(0).integers(0, 60, (side, side, 3))).astype(np.uint8)


def shuffled(network):
    """Fresh weights hide most of a network behind tiny scales."""
    torch.manual_seed(0)
    for parameter in network.requires_grad_(False).parameters():
        parameter.normal_(0, 1 / parameter[0].numel() ** 0.5 if parameter.ndim in (2, 4) else 0.7)
    return network.eval()


def assert_follows(encoder, tokens_of, skipped, resizing, normalization, with_mean, tile):
    assert encoder.tiling.size == tile
    for side in (224, 256, 300):
        image = torch.from_numpy(noisy_tile(side)).permute(2, 0, 1)[None]
        tokens = tokens_of(T.Normalize(*normalization)(T.Compose(resizing)(image / 255).clamp(0, 1)))
        expected = torch.cat([tokens[:, 0], tokens[:, skipped:].mean(1)], 1) if with_mean else tokens[:, 0]
        torch.testing.assert_close(encoder.network(image.float()), expected, atol=2e-4, rtol=1e-3)


def test_every_recipe_is_restated_here():
    assert {name for name, encoder in ENCODERS.items() if encoder.pooling} == {*ON_TIMM, *ON_TRANSFORMERS}


@pytest.mark.parametrize("name", ON_TIMM)
def test_a_recipe_on_timm(name, tmp_path):
    (width, depth, heads, patch), arguments, *rest = ON_TIMM[name]
    whole = unloaded(ENCODERS[name](), {})
    assert (whole.embed_dim, len(whole.blocks)) == (width, depth)
    assert sum(map(torch.numel, whole.parameters())) / 1e6 == pytest.approx(ENCODERS[name].parameters, abs=1.5)
    narrow = {"embed_dim": 96, "depth": 2}
    network = timm.models.VisionTransformer(
        patch_size=patch, num_heads=heads, num_classes=0, dynamic_img_size=True, **narrow | arguments
    )
    save_file(shuffled(network).state_dict(), tmp_path / "narrow.safetensors")
    encoder = load_encoder(name, weights=tmp_path / "narrow.safetensors", encoder_args=narrow, precision="fp32")
    assert_follows(encoder, network.forward_features, 1 + arguments.get("reg_tokens", 0), *rest)


@pytest.mark.parametrize("name", ON_TRANSFORMERS)
def test_a_recipe_on_transformers(name, tmp_path):
    (width, depth, heads, patch), arguments, *rest = ON_TRANSFORMERS[name]
    whole = unloaded(ENCODERS[name](), {})
    assert (whole.config.hidden_size, whole.config.num_hidden_layers) == (width, depth)
    assert sum(map(torch.numel, whole.parameters())) / 1e6 == pytest.approx(ENCODERS[name].parameters, abs=1.5)
    narrow = {"hidden_size": 96, "num_hidden_layers": 2}
    config = transformers.AutoConfig.for_model(patch_size=patch, num_attention_heads=heads, **narrow | arguments)
    network = shuffled(transformers.AutoModel.from_config(config))
    network.save_pretrained(tmp_path)  # in the hub's layout
    settings = {"weights": tmp_path / "model.safetensors", "precision": "fp32"}
    encoder = load_encoder(name, encoder_args=narrow, **settings)
    assert_follows(encoder, lambda images: network(images).last_hidden_state, 1, *rest)
    for change, fault in (
        ({"num_hidden_layers": 3}, "lacks"),
        ({"num_hidden_layers": 1}, "unknown"),
        ({"patch_size": 8}, "shapes"),
    ):
        with pytest.raises(SlidebagError, match=f"does not fit '{name}'.*{fault}"):
            load_encoder(name, encoder_args=narrow | change, **settings)


@pytest.fixture(scope="module")
def skin(data, tmp_path_factory):
    """A slide of four real tiles, and those tiles."""
    import openslide

    with openslide.OpenSlide(data / "slides/cmu-1-small-region.svs") as source:
        pixels = source.read_region((1024, 1792), 0, (512, 512)).convert("RGB")
    path = write_slide(tmp_path_factory.mktemp("skin") / "skin.tif", np.asarray(pixels), compression="zlib")
    return path, lambda file: [pixels.crop((x, y, x + 256, y + 256)) for x, y in read_grid(file).coords.tolist()]


def timms_dinov2(tiles):
    network = timm.create_model("vit_small_patch14_dinov2.lvd142m", pretrained=True, img_size=224).eval()
    config = timm.data.resolve_data_config({"input_size": (3, 224, 224)}, model=network)
    return network.forward_features(torch.stack(list(map(timm.data.create_transform(**config), tiles))))


def transformers_dinov2(tiles):
    inputs = transformers.AutoImageProcessor.from_pretrained("facebook/dinov2-small")(tiles, return_tensors="pt")
    return transformers.AutoModel.from_pretrained("facebook/dinov2-small")(**inputs).last_hidden_state


@pytest.mark.parametrize(
    ("name", "reference"), [("dinov2_small", timms_dinov2), ("transformers:facebook/dinov2-small", transformers_dinov2)]
)
@pytest.mark.parametrize(("pooling", "precision", "least"), [("class", "fp32", 0.9999), ("class_mean", "mixed", 0.999)])
def test_dinov2_gives_each_librarys_own_features(skin, here, name, reference, pooling, precision, least):
    path, tiles_of = skin
    cli("encode", path, "--out=.", "--encoder", name, "--pooling", pooling, "--precision", precision)
    with torch.no_grad():
        tokens = reference(tiles_of(Path("skin.h5")))
    expected = tokens[:, 0] if pooling == "class" else torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1)
    found, about = torch.from_numpy(read_features(Path("skin.h5"))), read_about(Path("skin.h5"))
    assert (len(found), about["pooling"], about["input_size"]) == (4, pooling, 224)
    assert torch.cosine_similarity(found, expected).min() >= least
    assert (found.norm() / expected.norm()).item() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("repository", ["google/vit-base-patch16-224", "microsoft/resnet-50"])
def test_other_transformers_models_get_their_own_processor_and_output(repository):
    encoder = load_encoder(f"transformers:{repository}", precision="fp32").network
    inputs = transformers.AutoImageProcessor.from_pretrained(repository)(
        Image.fromarray(noisy_tile(300)), return_tensors="pt"
    )
    with torch.no_grad():
        output = transformers.AutoModel.from_pretrained(repository)(**inputs)
    expected = output.last_hidden_state[:, 0] if "vit" in repository else output.pooler_output.flatten(1)
    found = encoder(torch.from_numpy(noisy_tile(300)).permute(2, 0, 1)[None])
    assert torch.cosine_similarity(found, expected) > 0.999


@pytest.fixture
def vit(here):
    """Settings for a small transformer of 160 px, and the network."""
    network = shuffled(timm.create_model("test_vit", num_classes=0))
    save_file(network.state_dict(), "vit.safetensors")
    return {"encoder": "test_vit", "weights": "vit.safetensors", "normalization": "own", "precision": "fp32"}, network


def test_another_input_size_is_timms_own_resampling(vit):
    settings, network = vit
    image = torch.from_numpy(noisy_tile(64)).permute(2, 0, 1)[None]
    smaller = timm.create_model("test_vit", num_classes=0, img_size=64).eval()
    smaller.load_state_dict(timm.models.vision_transformer.checkpoint_filter_fn(network.state_dict(), smaller))
    found = load_encoder(**settings, input_size=64).network(image)
    torch.testing.assert_close(found, smaller(image / 127.5 - 1), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_hubs_transformer_that_states_no_fixed_size_never_gets_the_tiles_unasked(vit, monkeypatch, dynamic):
    config = {"fixed_input_size": False}, "test_vit", {"dynamic_img_size": dynamic}
    monkeypatch.setattr("timm.models.load_model_config_from_hf", lambda _: config)
    settings = vit[0] | {"encoder": "hf-hub:a/b", "normalization": None}
    if dynamic:
        with pytest.raises(SlidebagError, match=r"at its own of 160 px.*`input_size`"):
            load_encoder(**settings)
        settings["input_size"] = 160
    assert load_encoder(**settings).network.about["input_size"] == 160


@pytest.mark.parametrize(
    "stated", ["imagenet", "ImageNet", "0.485,0.456,0.406/0.229,0.224,0.225", ".485 .456 .406 .229 .224 .225"]
)
def test_a_normalisation_as_typed(vit, stated):
    about = load_encoder(**vit[0] | {"normalization": stated}).network.about
    assert (about["mean"], about["std"]) == IMAGENET


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"normalization": None}, r"vit\.safetensors does not say how its images were normalised"),
        ({"normalization": "0.5,0.5"}, "three values of `mean`"),
        ({"normalization": {"mean": [124, 116, 104], "std": [58, 57, 57]}}, "Divide them by 255"),
        ({"input_size": 100}, "patches of 16 px.* Use 96"),
        ({"encoder_args": {"mlp_layer": "SwiGluPaked"}}, "Did you mean 'SwiGLUPacked'"),
        ({"encoder_args": {"global_pool": ""}}, "not one vector. Set `pooling`"),
        ({"encoder_args": {"num_heads": 5}}, "does not take these `encoder_args`"),
        ({"encoder": "resnet18", "weights": None, "pooling": "class"}, "no class token"),
        ({"encoder": "hf_hub:prov-gigapath/prov-gigapath"}, "its authors crop. Name it 'gigapath'"),
        ({"encoder": "vit_small_patch14_dinov2", "weights": None}, "at 518 px.*`input_size`"),
    ],
)
def test_check_refuses_what_would_give_other_features_or_none(vit, drawn, settings, message):
    write_sheet("samples.csv", drawn[:12])
    fetch_weights(Weights(name="resnet18"), None)  # `check` downloads nothing
    config = small_config("") | {"experiments": {"baseline": vit[0] | settings}}
    Path("config.yaml").write_text(yaml.safe_dump(config))
    with pytest.raises(SlidebagError, match=message):
        cli("check")


def refusal(kind):
    return kind("refused", response=Mock(headers={}, status_code=403))


@pytest.mark.parametrize(
    ("name", "error", "message"),
    [
        ("uni", refusal(errors.GatedRepoError), "is gated. Accept its terms at https://huggingface.co/MahmoodLab/UNI"),
        ("midnight", refusal(errors.GatedRepoError), "is gated"),
        ("transformers:a/b", refusal(errors.RepositoryNotFoundError), "has no model a/b"),
        ("transformers:a/b", refusal(errors.RemoteEntryNotFoundError), "another library's layout"),
        ("uni2", errors.LocalEntryNotFoundError("no route"), "could not be downloaded: no route.*`weights:`"),
        ("hf-hub:a/b", errors.LocalEntryNotFoundError("no route"), "needs nothing from the hub"),
    ],
)
def test_each_failed_download_has_its_own_message(monkeypatch, name, error, message):
    for place in ("huggingface_hub", "timm.models._hub"):
        monkeypatch.setattr(f"{place}.hf_hub_download", Mock(side_effect=error))
    with pytest.raises(SlidebagError, match=message) as caught:
        load_encoder(name)
    assert isinstance(caught.value, NotDownloaded) == ("no route" in str(error))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "dinov2", "auto_map": {"AutoModel": "modeling.Own"}}, "never runs"),
        ({"model_type": "their_own"}, "never runs"),
        ({"model_type": "bert"}, "not a plain image encoder"),
        ({"model_type": "clip"}, "not a plain image encoder"),
        ({"model_type": "vit_mae", "mask_ratio": 0.75}, "at random"),
        ({"architecture": "resnet18"}, "hf-hub:a/b"),
    ],
)
def test_a_hubs_code_is_never_fetched_and_other_models_are_refused(here, monkeypatch, config, message):
    Path("config.json").write_text(json.dumps(config))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download := Mock(return_value="config.json"))
    with pytest.raises(SlidebagError, match=message):
        load_encoder("transformers:a/b")
    download.assert_called_once_with("a/b", "config.json")


def test_the_command_lists_every_name_with_its_licence(capsys):
    cli("encoders")
    rows = {line.split()[0]: line for line in capsys.readouterr().out.splitlines() if line}
    assert all(encoder.licence and encoder.licence in rows[name] for name, encoder in ENCODERS.items())


def test_weights_are_held_once_and_training_leaves_them_alone(vit):
    arrays, about = fetch_weights(Weights(name="test_vit"), Path("vit.safetensors"))
    parameters = TileEncoder(arrays, about).unfreeze(1).network.named_parameters()
    shared = {name: np.shares_memory(each.detach().numpy(), arrays[name]) for name, each in parameters}
    assert {name for name in shared if not shared[name]} == {
        name for name in arrays if name.startswith(("blocks.5", "norm"))
    }


def test_memory_requests_follow_the_encoder(here):
    def asked(name):
        return resources.memory_mb(
            "encode", resources.Load(slides=1, encodings=(Features(weights=Weights(name=name)),))
        )

    assert asked("resnet18") < asked("uni") < 1135 * 4 * 2 < asked("gigapath")
    (path := Weights(name="hf-hub:a/b").path).parent.mkdir(parents=True)
    with path.open("wb") as file:
        file.truncate(1135 * 4 << 20)
    assert asked("hf-hub:a/b") == asked("gigapath")
