"""Fetching the public data sets from a loopback mirror, and config/paper.yaml on what that gives."""

import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from helpers import build, cli, planned, tissue_image, write_sheet, write_slide
from mirror import Mirror

from slidebag import SlidebagError
from slidebag.cohorts.roster import roster
from slidebag.datasets import transfer
from slidebag.datasets.synthetic import synthesize_slide
from slidebag.progress import for_each
from slidebag.store.specs import Synthetic

DUCTAL, LOBULAR = (
    {"primary_diagnosis": name} for name in ("Infiltrating duct carcinoma, NOS", "Lobular carcinoma, NOS")
)
DATASETS = ["camelyon16", "camelyon17", "tcga_brca", "tcga_nsclc"]
SLIDE = "CAMELYON16/images/normal_001.tif"
SHEET = Path("data/camelyon16/samples.csv")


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
    shift = {cell.test_set: manifests[cell.truth] for cell in plan.output("table", "vib_domain_shift").task.cells}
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
    published = [cell.published["auc"] for cell in plan.output("table", "vib_stages").task.cells]
    assert published == [0.875, 0.865, 0.944, 0.956, 0.731]
    for name, table in plan.config.tables.items():
        if name != "vib_cytology":  # every published value finds its cell
            assert sum(bool(cell.published) for cell in plan.output("table", name).task.cells) == len(table.published)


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


@pytest.mark.parametrize("fault", ["short range", "ignore range"])
def test_a_transfer_resumes_whatever_the_server_makes_of_its_range(mirror, fault):
    mirror.faults = {SLIDE: ["drop", fault]}
    fetch(mirror, "camelyon16", "--limit", 4)
    assert Path("data/camelyon16/images/normal_001.tif").read_bytes() == mirror.objects[SLIDE]
    assert [start for path, start in mirror.requests if path == SLIDE].count(0) == 1


@pytest.mark.parametrize("error", [ZeroDivisionError("odd"), PermissionError(13, "Permission denied")], ids=repr)
def test_an_unexpected_error_costs_no_other_download(mirror, monkeypatch, error):
    def attempt(file, *rest):
        if SLIDE.endswith(file.path.name):
            raise error
        original(file, *rest)

    original = transfer._attempt
    monkeypatch.setattr(transfer, "_attempt", attempt)
    with pytest.raises(SlidebagError, match=r"normal_001\.tif: .*(ZeroDivisionError|Permission denied)"):
        fetch(mirror, "camelyon16", "--limit", 8, "--jobs", 1)
    assert len(pd.read_csv("data/camelyon16/samples.csv")) == 7


def test_an_unexpected_error_costs_no_other_slide():
    done = []
    with pytest.raises(SlidebagError, match=r"^b: unexpected KeyError\('b'\) at test_datasets.py:\d+[^\n]*$"):
        for_each(["a", "b", "c"], "Slides", lambda name, _: done.append({"a": 1, "c": 3}[name]))
    assert done == [1, 3]


def test_a_row_waits_for_its_outline(mirror):
    mirror.faults = {"CAMELYON16/annotations/tumor_001.xml": [404]}
    with pytest.raises(SlidebagError, match=r"tumor_001\.xml"):
        fetch(mirror, "camelyon16", "--limit", 4)
    assert "tumor_001" not in SHEET.read_text()
    assert fetch(mirror, "camelyon16", "--limit", 4).annotation.notna().sum() == 2


@pytest.fixture
def breast(here, monkeypatch):
    """Real little slides. A5RX records no resolution, and A5RY an impossible one."""
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    served = Mirror()
    stated = {f"A00{n}": "|AppMag = 40|MPP = 0.25" for n in range(8)} | {"A5RX": "|AppMag = 20", "A5RY": "|MPP = 1000"}
    for seed, (case, scale) in enumerate(stated.items()):
        about = f"Aperio Image Library v12\r\n256x256{scale}"
        content = write_slide(here / "a.svs", tissue_image(256, 256, seed), None, (1,), description=about).read_bytes()
        served.add_tcga("TCGA-BRCA", case, f"TCGA-OL-{case}-01Z-00-DX1.svs", content, [(DUCTAL, LOBULAR)[seed % 2]])
    with served.serving() as served.url:
        yield served


def test_slides_without_a_resolution_are_left_out_openly_until_they_are_given_one(breast, capsys):
    sheet, note = Path("data/tcga_brca/samples.csv"), Path("data/tcga_brca/left_out.txt")
    rows = fetch(breast, "tcga_brca")
    assert len(rows) == 8
    assert rows.mpp.isna().all()
    assert "no usable resolution: TCGA-OL-A5RX-01Z-00-DX1, TCGA-OL-A5RY-01Z-00-DX1." in capsys.readouterr().out
    corrected = sheet.read_text() + note.read_text().splitlines()[-2] + ",0.5\n"
    sheet.write_text(corrected)
    fetch(breast, "tcga_brca")
    assert sheet.read_text() == corrected
    assert "A5RX" not in note.read_text() + capsys.readouterr().out
    sheet.write_text(corrected.replace(",0.5\n", ",\n"))
    fetch(breast, "tcga_brca")
    assert "would stop a run: TCGA-OL-A5RX" in capsys.readouterr().out


def test_a_slide_that_does_not_open_is_named_and_keeps_its_row(mirror, capsys):
    assert len(fetch(mirror, "camelyon16", "--limit", 4)) == 4
    assert "normal_001.tif is not a readable slide" in capsys.readouterr().out


EDITS = {
    "cell": lambda rows: rows.assign(label=["itc", *rows.label[1:]]).to_csv(index=False).encode(),
    "column": lambda rows: rows.assign(note="seen, twice").iloc[:, ::-1].to_csv(index=False).encode(),
    "deleted row": lambda rows: rows[1:].to_csv(index=False).encode(),
    "spreadsheet": lambda rows: rows.to_csv(index=False, sep=";", lineterminator="\r\n").strip().encode("utf-8-sig"),
    "latin-1": lambda rows: rows.assign(note="Zürich").to_csv(index=False).encode("latin-1"),
}


@pytest.mark.parametrize("recorded", [True, False], ids=["", "sheet of an earlier release"])
@pytest.mark.parametrize("edit", EDITS)
def test_fetching_again_keeps_a_corrected_sheet_and_adds_only_new_slides(mirror, edit, recorded):
    def again(limit):
        cli("fetch", "camelyon16", "--to", SHEET.parent, "--mirror", mirror.url, "--limit", limit)
        return SHEET.read_bytes()

    corrected = EDITS[edit](fetch(mirror, "camelyon16", "--limit", 4))
    SHEET.write_bytes(corrected)
    if not recorded:
        SHEET.with_name(".slidebag-sheet.json").unlink()
    assert again(4) == corrected
    assert again(8).startswith(corrected)
    rows = pd.read_csv(SHEET, sep=";" if edit == "spreadsheet" else ",", encoding="latin-1")
    assert len(rows) == 8 - (edit == "deleted row")
    assert all((SHEET.parent / path).is_file() for path in rows.path)
    SHEET.write_bytes(corrected)  # the new rows are deleted in turn
    assert again(8) == corrected
    assert list(SHEET.parent.glob("*.csv")) == [SHEET]


def test_new_rows_go_beside_a_sheet_whose_columns_were_renamed(mirror):
    fetch(mirror, "camelyon16", "--limit", 4).rename(columns={"label": "diagnosis"}).to_csv(SHEET, index=False)
    assert len(fetch(mirror, "camelyon16", "--limit", 6)) == 4
    assert len(pd.read_csv(SHEET.with_suffix(".new.csv"))) == 2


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
            synthesize_slide(task, replace(sample, path=path, annotation=outline))
            rows.append({"path": path.name, "label": classes[number % len(classes)], "split": sample.split})
            rows[-1] |= {"center": sample.center, "annotation": outline.name if outline else ""}
        write_sheet(Path("data", name, "samples.csv"), rows)
    short = {
        "encoder": "test_resnet",
        "normalization": "own",
        "weights": str(small_weights),
        "seeds": 1,
        "epochs": 1,
        "width": 8,
        "landmarks": 2,
    }
    cohorts = {name: {"tiles": {"mpp": 4, "size": 32, "overlap": 0}} for name in labels}
    cohorts["tcga_brca"]["folds"] = 2
    experiments = {"baseline": short, "ibmil_baseline": short, "stage2": {"epochs": 1}}
    experiments |= {"stable2": {"epochs": 1}, "supervised_tiles": {"epochs": 1, "top_k": 4}}
    experiments["cagan"] = {"stain_width": 2, "stain_steps": 1, "stain_content": 0}
    sweeps = {"encoders": ["test_resnet"], "aggregators": ["clam_sb", "transmil"]}
    changes = {"cohorts": cohorts, "experiments": experiments, "sweeps": sweeps, "targets": None}
    plan = build({"include": "paper"} | changes)
    for name in plan.config.tables:
        table = pd.read_csv(f"results/tables/{name}.csv")
        assert table.auc.between(0, 1).all(), name
        assert not [column for column in table if column.startswith("published")]
        assert "has only" in table.note[0]
    assert len(list(Path("results/figures").glob("*.pdf"))) == 19
