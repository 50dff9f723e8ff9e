"""On real lymph-node tiles and real TCGA bags, models learn."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
from helpers import GLASS, ROOT, build, command, planned, write_sheet, write_slide
from PIL import Image

from slidebag.config.yaml_files import read_yaml
from slidebag.slides.annotations import read_lesions

SIDE, MPP = 96, 0.972


def mosaics(archive, split, count):
    """Slides of 4 x 4 PatchCamelyon tiles. In every other one, the top two rows are tumour."""
    with zipfile.ZipFile(archive) as tiles:
        names = np.random.default_rng(0).permutation(sorted(tiles.namelist()))
        pools = {label: iter([name for name in names if f"/{label}/" in name]) for label in ("normal", "tumor")}
        for number in range(count):
            label, image = ("normal", "tumor")[number % 2], np.full((6 * SIDE, 6 * SIDE, 3), GLASS, np.uint8)
            for row, column in np.ndindex(4, 4):
                tile = Image.open(io.BytesIO(tiles.read(next(pools[label if row < 2 else "normal"]))))
                image[(row + 1) * SIDE : (row + 2) * SIDE, (column + 1) * SIDE : (column + 2) * SIDE] = tile
            path = write_slide(Path(f"{split}{number}.tif"), image, MPP)
            yield {"path": path, "label": label, "split": split, "annotation": "top.geojson" if number % 2 else ""}


def test_lymph_node_mosaics_from_slides_to_table(data, here):
    """By chance, the AUC of 25 and 25 slides has a standard deviation of 0.08, and that of their tiles 0.03."""
    lesion = shapely.box(SIDE + 1, SIDE + 1, 5 * SIDE - 1, 3 * SIDE - 1).__geo_interface__
    Path("top.geojson").write_text(json.dumps({"type": "Feature", "geometry": lesion, "properties": {}}))
    sizes = {"train": 50, "val": 12, "test": 50}
    write_sheet(
        "samples.csv",
        [row for split, count in sizes.items() for row in mosaics(data / f"pcam/{split}.zip", split, count)],
    )
    cohort = {"samples": "samples.csv", "tiles": {"mpp": MPP, "size": SIDE}}
    baseline = {"encoder": "resnet18", "aggregator": "clam_sb", "seeds": 2, "epochs": 10}
    build({"cohorts": {"nodes": cohort}, "experiments": {"baseline": baseline}, "targets": ["experiments"]})
    row = pd.read_csv("results/tables/experiments.csv").iloc[0]
    print(row)
    assert (row.n, row.runs) == (50, 2)
    assert row.auc > 0.85
    assert row.attention_auc > 0.65


def test_tcga_kidney_bags_with_clams_splits(data, here):
    folder = data / "tcga_kidney"
    zipfile.ZipFile(folder / "pt_files.zip").extractall()
    cohort = {"samples": folder / "labels.csv", "features": "pt_files", "splits": folder / "splits_0.csv"}
    experiments = {
        "base": {"aggregator": "abmil", "seeds": 1, "epochs": 4},
        "ibmil": {"from": "base", "method": "ibmil"},
    }
    build({"cohorts": {"kidney": cohort}, "experiments": experiments, "targets": ["experiments"]})
    assert (pd.read_csv("results/tables/experiments.csv").auc > 0.93).all()


def test_the_benchmarks_mosaics_fit_their_configs_and_outlines(data, here):
    for part in ("train", "val", "test"):
        with zipfile.ZipFile(data / f"pcam/{part}.zip") as tiles:
            tiles.extractall("tiles", sorted(tiles.namelist())[::20])
    command("python", ROOT / "benchmarks/mosaics.py", "tiles", "confounded", "--scale=0.08", "--confounding=1")
    sheet = pd.read_csv("confounded/samples.csv")
    assert sheet.query("split != 'test'").groupby("label").center.agg(set).to_dict() == {
        "normal": {"A"},
        "tumor": {"B"},
    }
    for row in sheet.dropna().itertuples():
        assert read_lesions(Path("confounded", row.annotation)).area == row.tumor_tiles * SIDE**2
    for name in ("nodes", "nodes1", "nodes2", "swapped", "scanner"):
        Path(name).symlink_to("confounded")
    configs = [read_yaml(ROOT / f"benchmarks/configs/{name}.yaml") for name in ("nodes", "confounded")]
    configs[0]["tables"]["dictionary"]["rows"][1]["vary"]["clusters"] = [2]  # of these few slides
    tables = {name for config in configs for step, name in planned(config).outputs if step == "table"}
    assert tables == {name for config in configs for name in config["tables"]}
