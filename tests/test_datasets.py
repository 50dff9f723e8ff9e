"""Fetching the public data sets from a loopback mirror, and config/paper.yaml on what that gives."""

import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from helpers import build, cli, planned, write_sheet
from mirror import Mirror

from slidebag import SlidebagError
from slidebag.datasets.synthetic import draw_slide
from slidebag.plan.roster import roster
from slidebag.plan.specs import Synthetic

DUCTAL, LOBULAR = (
    {"primary_diagnosis": name} for name in ("Infiltrating duct carcinoma, NOS", "Lobular carcinoma, NOS")
)
DATASETS = ["camelyon16", "camelyon17", "tcga_brca", "tcga_nsclc"]
SLIDE = "CAMELYON16/images/normal_001.tif"


@pytest.fixture
def mirror(data, here, monkeypatch):
    """The real names and labels, but every file holds only its own name. BRCA's diagnoses are made up."""
    monkeypatch.setattr("slidebag.datasets.transfer.FIRST_WAIT", 0)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    served, metadata = Mirror(), data / "metadata"
    names = [line.split("*")[1] for line in (metadata / "camelyon16/checksums.md5").read_text().splitlines()]
    labels = pd.read_csv(metadata / "camelyon16/reference_2016.csv", header=None).set_index(0)[1].str.lower()
    images = [Path(name) for name in names if name.startswith("images/")]
    rows = [f"{path.name},{labels.get(path.stem, path.stem[:-4])},,{n % 2}" for n, path in enumerate(images)]
    reference = {"evaluation/reference.csv": "\n".join(["image,type,class,center", *rows]).encode()}
    served.add_camelyon(
        "CAMELYON16", {name: name.encode() * (20_000 if SLIDE.endswith(name) else 1) for name in names} | reference
    )
    stages = pd.read_csv(metadata / "camelyon17/stage_labels.csv")
    nodes = [*stages.patient[stages.patient.str.endswith(".tif")], "patient_100_node_0.tif"]
    stages = stages.assign(center=stages.patient.str[8:11].astype(int) // 20).to_csv(index=False).encode()
    served.add_camelyon("CAMELYON17", {f"images/{name}": name.encode() for name in nodes} | {"stages.csv": stages})
    for manifest in metadata.glob("gdc/gdc_manifest*"):
        for row in pd.read_csv(manifest, sep="\t").itertuples():
            subtype = [DUCTAL, DUCTAL, LOBULAR, DUCTAL, {"primary_diagnosis": "Other"}][
                sum(row.filename[:12].encode()) % 5
            ]
            diagnoses = [
                LOBULAR | {"diagnosis_is_primary_disease": False},
                subtype | {"diagnosis_is_primary_disease": True},
            ]
            served.add_tcga(manifest.stem[-9:], row.id, row.filename, row.filename.encode(), diagnoses)
    with served.serving() as served.url:
        yield served


def fetch(mirror, name, *options):
    cli("fetch", name, "--to", f"data/{name}", "--mirror", mirror.url, *options)
    return pd.read_csv(f"data/{name}/samples.csv", dtype=str)


def test_the_papers_config_plans_at_the_real_counts(mirror):
    sheets = {name: fetch(mirror, name) for name in DATASETS}
    counts = sheets["camelyon16"].groupby(["split", "label"]).size().to_dict()
    assert counts == {("train", "normal"): 159, ("train", "tumor"): 111, ("test", "normal"): 80, ("test", "tumor"): 49}
    assert sheets["camelyon16"].annotation.notna().sum() == 159
    assert sheets["camelyon17"].center.value_counts().tolist() == [100] * 5
    assert sheets["tcga_nsclc"].label.value_counts().to_dict() == {"LUAD": 530, "LUSC": 512}
    assert "05" in set(sheets["tcga_nsclc"].center)
    assert pytest.approx(0.75, abs=0.05) == sheets["tcga_brca"].label.value_counts(normalize=True).IDC

    plan = planned({"include": "paper"})
    manifests = plan.graph.manifests
    shift = {cell.test_set: manifests[cell.truth] for cell in plan.output("table", "vib_domain_shift").order.cells}
    assert {name: len(slides) for name, slides in shift.items()} == {
        "test": 129,
        "corrupted_2": 129,
        "external": 465,
        "external_draw": 164,
    }
    assert sum(slide["label"] for slide in shift["external_draw"]) == 152
    assert len(plan.graph.cohort("camelyon16").folds[0].val) == 27
    for name, folds in {"tcga_brca": 10, "tcga_nsclc": 1}.items():
        assert len(plan.graph.cohort(name).folds) == folds
        for fold in plan.graph.cohort(name).folds:
            assert {sample.id[:12] for sample in fold.test}.isdisjoint(
                sample.id[:12] for sample in fold.train + fold.val
            )
    published = [cell.published["auc"] for cell in plan.output("table", "vib_stages").order.cells]
    assert published == [0.875, 0.865, 0.944, 0.956, 0.731]
    for name, table in plan.config.tables.items():
        if name != "vib_cytology":  # every published value finds its cell
            assert sum(bool(cell.published) for cell in plan.output("table", name).order.cells) == len(table.published)


@pytest.mark.parametrize("fault", ["drop", "garble", 503])
def test_a_passing_fault_is_retried(mirror, fault):
    mirror.faults = {SLIDE: [fault], "": [500]}
    assert len(fetch(mirror, "camelyon16", "--limit", 4).groupby(["split", "label"])) == 4
    assert Path("data/camelyon16/images/normal_001.tif").read_bytes() == mirror.objects[SLIDE]
    starts = [start for path, start in mirror.requests if path == SLIDE]
    assert len(starts) == 2
    assert (starts[1] > 0) == (fault == "drop")  # a dropped transfer goes on from where it stopped


@pytest.mark.parametrize(("faults", "message"), [(["garble"] * 6, "checksum"), ([403], "403 Forbidden")])
def test_a_lasting_fault_is_named_and_the_next_call_fetches_only_that_file(mirror, faults, message):
    mirror.faults = {SLIDE: list(faults)}
    with pytest.raises(SlidebagError, match=rf"normal_001\.tif could not be downloaded.*{message}"):
        fetch(mirror, "camelyon16", "--limit", 4)
    assert not Path("data/camelyon16/images/normal_001.tif").exists()
    mirror.requests.clear()
    fetch(mirror, "camelyon16", "--limit", 4)
    assert [path for path, _ in mirror.requests if path.endswith(".tif")] == [SLIDE]


def test_an_api_error_and_a_full_disk_come_before_any_download(mirror, monkeypatch):
    mirror.faults = {"cases": [500] * 6}
    with pytest.raises(SlidebagError, match="replied 500"):
        fetch(mirror, "tcga_brca")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(SlidebagError, match="too little free space"):
        fetch(mirror, "tcga_brca")
    assert not list(Path("data").rglob("*.svs*"))


def test_existing_copies_in_the_old_layouts_are_only_indexed(mirror, data):
    files = ["16/training/normal/Normal_001.tif", "16/training/tumor/tumor_002.tif", "16/testing/images/test_001.tif"]
    for name in [*files, "16/training/lesion_annotations/tumor_002.xml", "17/centre_2/patient_041_node_1.tif"]:
        Path(f"data/camelyon{name}").parent.mkdir(parents=True)
        Path(f"data/camelyon{name}").touch()
    shutil.copy(data / "metadata/camelyon16/reference_2016.csv", "data/camelyon16/testing/reference.csv")
    shutil.copy(data / "metadata/camelyon17/stage_labels.csv", "data/camelyon17")
    sheet = fetch(mirror, "camelyon16").set_index("slide_id")
    assert sheet.label.to_dict() == {"normal_001": "normal", "test_001": "tumor", "tumor_002": "tumor"}
    assert sheet.annotation.tumor_002 == "training/lesion_annotations/tumor_002.xml"
    assert fetch(mirror, "camelyon17").loc[0, ["patient_id", "center"]].tolist() == ["patient_041", "2"]
    assert not mirror.requests
    hit = next(hit for where, hit in mirror.files if where["cases.project.project_id"] == "TCGA-LUSC")
    Path("data/tcga_nsclc", hit["file_id"]).mkdir(parents=True)
    Path("data/tcga_nsclc", hit["file_id"], hit["file_name"]).touch()
    assert fetch(mirror, "tcga_nsclc").label.tolist() == ["LUSC"]
    assert {path for path, _ in mirror.requests} == {"files", "cases"}


def test_the_papers_config_runs_through_on_miniature_stand_ins(here, small_weights):
    """Synthetic slides lie where each data set would, and a tiny random encoder stands in for all four."""
    labels = {
        "camelyon16": ["normal", "tumor"],
        "camelyon17": ["negative", "macro"],
        "tcga_brca": ["IDC", "ILC"],
        "tcga_nsclc": ["LUAD", "LUSC"],
        "lbp_ceca": ["Negative", "ASC-US", "LSIL", "ASC-H/HSIL"],
    }
    for seed, (name, classes) in enumerate(labels.items()):
        task, rows = "cytology" if name == "lbp_ceca" else "detection", []
        for number, sample in enumerate(roster(Synthetic(task=task, slides=32 if seed in (0, 3) else 12, seed=seed))):
            path = Path("data", name, f"{sample.id}.tif")
            outline = sample.annotation and path.with_suffix(".geojson")
            draw_slide(task, replace(sample, path=path, annotation=outline))
            rows.append({"path": path.name, "label": classes[number % len(classes)], "split": sample.split})
            rows[-1] |= {"center": sample.center, "annotation": outline.name if outline else ""}
        write_sheet(Path("data", name, "samples.csv"), rows)
    short = {
        "encoder": "test_resnet",
        "weights": str(small_weights),
        "seeds": 1,
        "epochs": 1,
        "width": 8,
        "landmarks": 2,
    }
    cohorts = {name: {"tiles": {"mpp": 4, "size": 32, "overlap": 0}} for name in labels}
    cohorts["tcga_brca"]["folds"] = 2
    experiments = {"baseline": short, "ibmil_baseline": short, "stage2": {"epochs": 1}}
    changes = {"cohorts": cohorts, "experiments": experiments, "sweeps": {"encoders": ["test_resnet"]}, "targets": None}
    plan = build({"include": "paper"} | changes)
    for name in plan.config.tables:
        table = pd.read_csv(f"results/tables/{name}.csv")
        assert table.auc.between(0, 1).all(), name
        assert not [column for column in table if column.startswith("published")]
        assert "has only" in table.note[0]
    assert len(list(Path("results/figures").glob("*.pdf"))) == 18
