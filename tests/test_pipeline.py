"""Every method from slides to outputs, in one process."""

import errno
import json
import os
import re
import shutil
import subprocess
import sys
from itertools import combinations
from pathlib import Path

import numpy as np
import openslide
import pandas as pd
import pytest
import yaml
from helpers import (
    GLASS,
    build,
    built_in,
    checked,
    cli,
    command,
    planned,
    redone,
    small_config,
    stored,
    tissue_image,
    write_sheet,
    write_slide,
)
from PIL import Image
from safetensors.torch import load_file, save_file
from sklearn.metrics import roc_auc_score

import slidebag
from slidebag import SlidebagError
from slidebag.errors import explain
from slidebag.evaluation.results import CellResult
from slidebag.evaluation.tile_scores import mean_evidence
from slidebag.features.hdf5 import read_features, read_grid
from slidebag.report.heatmaps import COLOURMAP, OPACITY, geojson, heatmap
from slidebag.slides.grid import lay_tiles
from slidebag.slides.overview import read_overview
from slidebag.steps.tile import open_located
from slidebag.store.specs import Tiling

METHODS = ["baseline", "ibmil", "stage1", "stage2", "stage3"]
HOSTILE = "<b>&_%"


def everything(weights):
    config = small_config(weights, main={"rows": [*METHODS, {"experiment": "baseline", "label": f"={HOSTILE}|$x$"}]})
    config["experiments"]["baseline"] |= {"decision": "youden", "stain": "reinhard"}
    config["cohorts"]["own"] |= {"exclude": ["s23"], "note": "Synthetic slides."}
    return config


def sheet(drawn):
    return [row | {"slide_id": HOSTILE, "center": "=1+1"} if n == 3 else row for n, row in enumerate(drawn)]


@pytest.fixture(scope="module")
def finished(tmp_path_factory, drawn, small_weights):
    return built_in(tmp_path_factory.mktemp("pipeline"), sheet(drawn), everything(small_weights))


@pytest.fixture
def project(finished, here, small_weights):
    shutil.copytree(finished, here, dirs_exist_ok=True)
    return everything(small_weights) | {"targets": ["main"]}


def test_the_table_agrees_with_its_predictions(finished):
    table = pd.read_csv(finished / "results/tables/main.csv").iloc[:5].set_index("experiment")
    predictions = pd.read_csv(finished / "results/predictions/main.csv").drop_duplicates()
    for name, rows in predictions.groupby("experiment"):
        aucs = [roc_auc_score(run.label == "tumor", run.p_tumor) for _, run in rows.groupby("seed")]
        assert table.loc[name, ["auc", "auc_sd"]].tolist() == pytest.approx(
            [np.mean(aucs), np.std(aucs, ddof=1)], abs=1e-5
        )
        assert table.accuracy[name] == pytest.approx((rows.label == rows.prediction).mean(), abs=1e-5)
    assert table.auc_diff[1:].tolist() == pytest.approx((table.auc - table.auc.baseline)[1:].tolist(), abs=1e-5)
    assert table.gate_auc.notna().tolist() == table.top_k_hit.notna().tolist() == [False, False, True, True, False]
    assert table.evidence_auc.notna().tolist() == [True, True, True, False, True]
    assert "note" not in predictions
    assert table.cluster_center_ami.notna().tolist() == [False, True, False, False, False]


@pytest.mark.parametrize("name", ["baseline", "stage1", "stage2"])
def test_a_models_evidence_is_that_which_its_table_scored(project, drawn, name):
    result = CellResult.load(planned(project).output("table", "main").task.cells[METHODS.index(name)])
    number = [slide.id for slide in result.slides].index("s02")
    expected = mean_evidence([result.tiles(run)[number] for run in result.runs])[1]
    found = slidebag.load_model(f"results/models/{name}").predict(drawn[2]["path"])
    np.testing.assert_allclose(found.evidence, expected, atol=1e-5)
    assert np.isnan(expected).any() == (name == "stage2")


def test_stage_3_sees_other_features_of_the_same_tiles(finished):
    store = finished / "results/store/features"
    (frozen,), tuned = [path for path in store.iterdir() if "tuned" not in path.name], list(store.glob("*tuned*"))
    assert len(tuned) == 2
    for path in frozen.glob("*.h5"):
        bags = [read_features(folder / path.name) for folder in (frozen, *tuned)]
        assert np.array_equal(read_grid(path).coords, read_grid(tuned[0] / path.name).coords)
        for first, second in combinations(bags, 2):
            assert np.linalg.norm(first - second, axis=1).min() > 1e-3 * np.linalg.norm(first, axis=1).max()


def test_users_text_stays_text(finished):
    assert r"=\textless{}b\textgreater{}\&\_\%\textbar{}\$x\$" in (finished / "results/tables/main.tex").read_text()
    assert r"=\<b\>\&\_%\|\$x\$" in (finished / "results/tables/main.md").read_text()
    assert "'=1+1" in pd.read_csv(finished / "results/centers/main.csv").center.tolist()


def test_permuting_test_labels_changes_no_checkpoint_or_threshold(finished, here, drawn, small_weights):
    other = {"normal": "tumor", "tumor": "normal"}
    write_sheet(
        "samples.csv", [row | {"label": other[row["label"]]} if row["split"] == "test" else row for row in sheet(drawn)]
    )
    build(everything(small_weights) | {"targets": ["main"]})
    files = stored("runs", "dictionaries", "predictions")
    assert len(files) == 32
    assert all(path.read_bytes() == (finished / path).read_bytes() for path in files)
    calls = [pd.read_csv(folder / "results/predictions/main.csv").prediction for folder in (here, finished)]
    assert calls[0].equals(calls[1])
    auc, original = (pd.read_csv(folder / "results/tables/main.csv").auc for folder in (here, finished))
    np.testing.assert_allclose(auc, 1 - original, atol=1e-5)


def test_a_diverged_run_is_shown_as_such_and_fails_nothing(project):
    project["experiments"]["stage2"] |= {"backbone_lr": 1e30}
    build(project | {"targets": None})
    table = pd.read_csv("results/tables/main.csv")
    assert (table.runs.tolist(), table.auc.isna().sum()) == ([2, 2, 2, 0, 0, 2], 2)
    assert "| stage3 | 0 | 0 (2 diverged) | N/A |" in Path("results/tables/main.md").read_text()
    with pytest.raises(SlidebagError, match="every run diverged"):
        slidebag.load_model("results/models/stage3")


def test_ibmil_works_on_fine_tuned_features_and_augmentation_touches_only_training(project):
    project["experiments"]["both"] = {"from": "stage3", "method": "ibmil", "clusters": 2}
    project["experiments"]["augmented"] = {"from": "baseline", "augment": "mocov2"}
    before = stored()
    build(project | {"tables": {"main": {"rows": ["both", "augmented"]}}})
    assert redone(before) == {"dictionaries": 2, "runs": 4, "predictions": 8, "features": 11}


@pytest.mark.parametrize("change", ["older slide", "mpp", "weights"])
def test_changed_inputs_redo_exactly_their_work(project, drawn, small_weights, change):
    rows, project["tables"] = sheet(drawn), {"main": {"rows": ["baseline"]}}
    rows[0] = rows[0] | {"path": shutil.copy(rows[0]["path"], "first.tif")}
    project["experiments"]["baseline"]["weights"] = shutil.copy(small_weights, "weights.safetensors")
    write_sheet("samples.csv", rows)
    before = stored()
    build(project)
    assert redone(before) == {}
    if change == "older slide":
        os.utime(write_slide(Path("first.tif"), tissue_image(256, 256), mpp=1.0), (0, 0))
    elif change == "mpp":
        write_sheet("samples.csv", [row | {"mpp": "0,9" if n == 0 else ""} for n, row in enumerate(rows)])
    else:
        state, dates = load_file(small_weights), Path("weights.safetensors").stat()
        state["layer4.0.conv1.weight"].view(-1)[0] += 1
        save_file(state, "weights.safetensors")
        os.utime("weights.safetensors", ns=(dates.st_atime_ns, dates.st_mtime_ns))
    build(project)
    slides = {"features": 23} if change == "weights" else {"tiles": 1, "features": 1}
    assert redone(before) == slides | {"runs": 2, "predictions": 4}  # of test and of validation slides


def test_a_hub_name_stays_pinned_to_its_first_download(project):
    for path in Path("results/store/weights").glob("*.safetensors"):
        path.unlink()
        path.with_suffix(".sha256").write_text("another")
    project["experiments"]["baseline"]["stain"] = "none"
    with pytest.raises(SlidebagError, match="are not the ones that"):
        build(project)


def test_a_slide_replaced_after_planning_is_not_stored_under_the_old_key(project, drawn):
    write_sheet("samples.csv", [drawn[0] | {"path": shutil.copy(drawn[0]["path"], "first.tif")}, *drawn[1:]])
    plan = planned(project)
    plan.hand_over()
    write_slide(Path("first.tif"), tissue_image(256, 256))
    with pytest.raises(SlidebagError, match="has changed or moved"):
        open_located(plan.graph.cohort("own").samples[0].key)


def test_a_full_disk_leaves_nothing_half_written(project, monkeypatch):
    def full(descriptor):
        if Path(f"/proc/self/fd/{descriptor}").readlink().suffix == ".h5":
            raise OSError(errno.ENOSPC, "No space left on device")

    path = next(path for path in stored("features") if "tuned" not in path.parent.name)
    content = path.read_bytes()
    path.unlink()
    shutil.rmtree("results/store/predictions")  # or nothing would need that file
    with monkeypatch.context() as patch, pytest.raises(OSError) as caught:
        patch.setattr("os.fsync", full)
        build(project)
    assert "The disk is full" in explain(caught.value)
    assert not path.exists() and not list(Path("results").rglob(".partial*"))
    build(project)
    assert path.read_bytes() == content


@pytest.fixture
def small_disk(project, here):
    """Stage 2 is still to do, on a file system of 64 MB."""
    disk = here / "results/store/runs"
    earlier = {path: path.read_bytes() for path in disk.glob("*.safetensors")}
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("a tmpfs cannot be mounted here")
    for path, content in earlier.items():
        if "finetune" not in path.name:
            path.write_bytes(content)
    yield disk, earlier
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_really_full_disk_stops_stage_2_cleanly_wherever_it_strikes(project, small_disk):
    disk, earlier = small_disk
    (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free))
    for freed in (100_000, 1_000_000):  # among the chosen tiles, and then in the first epoch's checkpoint
        os.truncate(disk / "filler", (disk / "filler").stat().st_size - freed)
        with pytest.raises(OSError) as caught:
            build(project)
        assert "The disk is full" in explain(caught.value)
    (disk / "filler").unlink()
    build(project)
    assert {path: path.read_bytes() for path in disk.glob("*.safetensors")} == earlier


def test_a_log_on_a_full_disk_gives_no_traceback(here):
    order = "Order('slidebag.steps.table:make_table', 'absent', [], 'out', '/dev/full', 1, False, None)"
    script = f"from slidebag.workflow.running import *; carry_out({order})"
    assert "Error: The disk is full" in command(sys.executable, "-c", script, ok=False)


@pytest.mark.parametrize("name", METHODS)
def test_an_exported_model_reproduces_the_workflow(finished, here, drawn, name):
    shutil.copytree(finished / "results/models" / name, "model")
    slides = [row for row in drawn if row["split"] == "test"][2:5]
    cli("predict", "model", *(row["path"] for row in slides), "--out", "out")
    found = pd.read_csv("out/predictions.csv").set_index("slide_id")
    expected = pd.read_csv(finished / "results/predictions/main.csv").query("experiment == @name")
    np.testing.assert_allclose(found.p_tumor, expected.groupby("slide_id").p_tumor.mean()[found.index], atol=1e-5)
    assert {path.suffix for path in Path("model").glob("[!.]*")} == {".json", ".safetensors"}
    assert {path.name for path in Path("out").glob("s09*")} == {
        f"s09.{kind}" for kind in ("geojson", "evidence.png", "heatmap.png", "top_tiles.png")
    }


def test_predict_gives_a_bad_slide_a_row_and_scores_the_rest(finished, here, drawn):
    Path("bad.svs").write_text("junk")
    with pytest.raises(SlidebagError, match=r"bad\.svs"):
        cli("predict", finished / "results/models/baseline", "bad.svs", drawn[0]["path"], "--out", "out")
    found = pd.read_csv("out/predictions.csv")
    assert (found.error.notna().tolist(), found.p_tumor.notna().tolist()) == ([True, False], [False, True])
    cli("predict", finished / "results/models/baseline", drawn[1]["path"], "--out", "out")
    assert pd.read_csv("out/predictions.csv").slide_id.tolist() == ["bad", "s00", "s01"]
    with pytest.raises(SlidebagError, match="another model's predictions"):
        cli("predict", finished / "results/models/ibmil", drawn[1]["path"], "--out", "out")


def test_geojson_leaves_out_the_slides_bounds_offset(finished, here, drawn, monkeypatch):
    def corners(out):
        cli("predict", finished / "results/models/baseline", drawn[0]["path"], "--out", out)
        features = json.loads(Path(out, "s00.geojson").read_text())["features"]
        return np.array([feature["geometry"]["coordinates"] for feature in features])

    plain, properties = corners("plain"), openslide.OpenSlide.properties.fget
    bounds = {"openslide.bounds-x": "30", "openslide.bounds-y": "50"}
    monkeypatch.setattr(openslide.OpenSlide, "properties", property(lambda slide: dict(properties(slide)) | bounds))
    assert np.array_equal(corners("sparse"), plain)  # QuPath does not crop a generic TIFF
    bounds["openslide.vendor"] = "mirax"
    assert np.array_equal(corners("offset"), plain - (30, 50))
    assert Path("offset/s00.heatmap.png").read_bytes() == Path("plain/s00.heatmap.png").read_bytes()


def test_a_newer_format_is_refused(finished, here):
    shutil.copytree(finished / "results/models/baseline", "model")
    Path("model/model.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(SlidebagError, match="format version 99"):
        slidebag.load_model("model")


def test_a_marker_in_the_far_corner_lands_on_its_pixel(here):
    image = np.full((2900, 4300, 3), GLASS, np.uint8)
    image[:400, :400], image[2500:, 3900:] = tissue_image(400, 400), tissue_image(400, 400)
    with slidebag.open_slide(write_slide(Path("a.tif"), image, 0.25, pad=True)) as slide:
        grid = lay_tiles(slide, Tiling(mpp=0.5, size=64, overlap=16))
        scores = (grid.coords == (4128, 2688)).all(axis=1).astype(float)
        overview = read_overview(slide, 4)
    picture = np.asarray(heatmap(overview, grid.coords, grid.footprint, scores)).astype(float)
    unmarked = np.asarray(heatmap(overview, grid.coords, grid.footprint, 0 * scores))
    rows, columns = np.nonzero((picture != unmarked).any(axis=2))
    assert (4 * columns.min(), 4 * rows.min(), 4 * columns.max() + 4, 4 * rows.max() + 4) == (4128, 2688, 4256, 2816)
    for (x, y), mean in {(4192, 2752): 1, (4140, 2752): 1 / 2, (4140, 2700): 1 / 4}.items():
        expected = OPACITY * 255 * (np.array(COLOURMAP(float(mean))) - COLOURMAP(0.0))[:3]
        np.testing.assert_allclose((picture - unmarked)[y // 4, x // 4], expected, atol=2)
    best = geojson(grid, scores, scores / 2, offset=(1000, 500))["features"][0]
    assert best["properties"]["measurements"] == {"importance": 1, "evidence": 0.5}
    assert best["geometry"]["coordinates"][0][::2] == [[3128, 2188], [3256, 2316], [3128, 2188]]


def test_the_report_in_a_browser(finished):
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    errors, requests, url = [], [], (finished / "results/report.html").as_uri()
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", errors.append)
        page.on("request", lambda request: requests.append(request.url))
        page.goto(url)
        text = page.text_content("body")
        assert page.locator("b").count() == 0
        assert page.evaluate("document.images.length > 20 && [...document.images].every(each => each.naturalWidth)")
        for width in (1300, 800):
            page.set_viewport_size({"width": width, "height": 900})
            for shown in (page.locator("th", has_text="ΔAUC").first, page.locator(".answer img")):
                box = shown.bounding_box()
                assert box["x"] + box["width"] <= width and box["y"] + box["height"] <= 900
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.locator("h2").all_inner_texts()[:3] == ["main", "What to check", "All results"]
    assert "Figures" not in text and "test_resnet.safetensors" in text and str(finished.parent) not in text
    assert (errors, [each for each in requests if not each.startswith("data:")]) == ([], [url])
    for expected in (
        f"{HOSTILE}: ",
        "s23listed under `exclude`",
        "Synthetic slides.",
        "By centre",
        "Wrong in",
        "torch",
    ):
        assert expected in text


def test_prune_lists_then_deletes_only_what_no_config_reaches(project, capsys):
    Path("all.yaml").write_text(yaml.safe_dump(project))
    small = project | {"tables": {"main": {"rows": ["baseline"]}}}
    small["experiments"] = {"baseline": project["experiments"]["baseline"]}
    Path("small.yaml").write_text(yaml.safe_dump(small))
    Path("results/tables/mine.txt").write_text("a user's own file")
    before = stored()
    cli("prune", "all.yaml", "small.yaml", "--delete")
    cli("prune", "small.yaml")
    assert "results/models/stage3" in capsys.readouterr().out
    assert stored() == before
    cli("prune", "small.yaml", "--delete")
    assert (len(stored("runs")), len(stored("features"))) == (2, 23)
    assert [path.name for path in Path("results/models").iterdir()] == ["baseline"]
    assert Path("results/tables/mine.txt").exists()
    build(small)
    assert redone(before) == {}


def test_init_then_check_reports_everything_at_once(here, drawn, small_weights, capsys):
    shutil.copytree(drawn[0]["path"].parent, "slides")
    cli("init", "--slides", "slides")
    listed = pd.read_csv("samples.csv").assign(label=[row["label"] for row in drawn], patient_id=range(24))
    config = yaml.safe_load(Path("config.yaml").read_text())
    config["cohorts"]["my_cohort"]["tiles"] = {"mpp": 1, "size": 64}
    config["experiments"]["baseline"] |= {
        "encoder": "test_resnet",
        "normalization": "own",
        "weights": str(small_weights),
    }
    Path("config.yaml").write_text(yaml.safe_dump(config))
    listed.to_csv("samples.csv", index=False)
    cli("check", "config.yaml")
    assert "24 with 1 µm/px" in capsys.readouterr().out
    assert not Path("results").exists()

    Path("slides/s00.tif").unlink()
    Path("slides/s01.tif").write_text("junk")
    shutil.copy("slides/s02.tif", "slides/s03.tif")
    listed.assign(split=[row["split"] for row in drawn], patient_id=[*range(23), 2]).to_csv("samples.csv", index=False)
    config["experiments"]["baseline"]["encoder"] = "resnet18"
    Path("config.yaml").write_text(yaml.safe_dump(config))
    with pytest.raises(SlidebagError) as caught:
        cli("check", "config.yaml")
    for expected in ("does not exist", "not a readable slide", "same file content", "both sides", "does not fit"):
        assert expected in str(caught.value)
    with pytest.raises(SlidebagError, match="already exists"):
        cli("init")


def test_every_output_of_a_synthetic_cohort_says_so(here, small_weights):
    config = small_config(small_weights)
    config["cohorts"]["own"] = {"synthetic": {"slides": 16}, "tiles": {"mpp": 1, "size": 64}}
    build(config | {"targets": ["main", "baseline", "report"]})
    files = [*Path("results/tables").iterdir(), Path("results/report.html"), Path("results/models/baseline/model.json")]
    assert all("Synthetic data" in path.read_text() for path in files)
    assert Image.open("results/figures/main_roc.png").info["Description"].startswith("Synthetic data")


def test_check_and_the_report_name_a_slide_that_stands_out(project, drawn, capsys):
    image = np.full((512, 512, 3), GLASS, np.uint8)
    image[:192, :128], image[320:448, :256] = tissue_image(192, 128), (30, 130, 100)
    write_sheet(
        "samples.csv", [*sheet(drawn), drawn[2] | {"slide_id": "inked", "path": write_slide("a.tif", image, 1)}]
    )
    project |= {"tables": {"main": {"rows": ["baseline"]}}, "targets": ["main", "report"]}
    checked(project)
    build(project)
    assert re.findall(r"Stands out: (\w+): .*% of what is on it was dropped as ink", capsys.readouterr().out) == [
        "inked"
    ]
    assert re.search(r"<td>inked</td><td>[^<]*dropped as ink", Path("results/report.html").read_text())


def test_one_slides_unexpected_error_costs_no_other(here, drawn, small_weights, monkeypatch):
    def faulty(slide, *arguments):
        return [][0] if slide.path.stem == "s00" else lay_tiles(slide, *arguments)

    monkeypatch.setattr("slidebag.steps.tile.lay_tiles", faulty)
    write_sheet("samples.csv", drawn[:16])
    with pytest.raises(SlidebagError, match=r"s00\.tif: unexpected IndexError.*list 's00' under"):
        build(small_config(small_weights) | {"targets": ["baseline"]})
    assert len(stored("features")) == sum(row["split"] != "test" for row in drawn[:16]) - 1
