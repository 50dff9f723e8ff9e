"""Sample sheets as people save them, and splits by patient."""

import random
import zipfile
from collections import Counter
from pathlib import Path

import openpyxl
import pytest
from helpers import planned, write_sheet

from slidebag import SlidebagError

IDS = ["00123", "NA", "a.1", "a.2", "é b", "1e5"]
LABELS = ["None", "tumor"] * 3
CLEAN = "slide_id,path,label,patient_id\n" + "".join(
    f"{i},s/{i}.svs,{y},p{i}\n" for i, y in zip(IDS, LABELS, strict=True)
)


def config(**cohort):
    return {"cohorts": {"c": {"samples": "samples.csv"} | cohort}, "experiments": {"e": {}}, "targets": ["experiments"]}


def cohort(**settings):
    return planned(config(**settings)).graph.cohort("c")


def slides(names):
    Path("s").mkdir(exist_ok=True)
    for name in names:
        Path("s", f"{name}.svs").write_text(name)


def samples(text=None, **settings):
    from slidebag.config.schema import load_config
    from slidebag.graph.graph import Graph

    slides(IDS)
    if text is not None:
        Path("samples.csv").write_bytes(text.encode())
    found = Graph(load_config(config(**settings))).cohort("c").samples
    return [(sample.id, sample.label, sample.patient) for sample in found]


EXPECTED = [(name, label, f"p{name}") for name, label in zip(IDS, LABELS, strict=True)]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "My cohort, 2024\n\n" + CLEAN.replace("\n", "\n,,,\n\n"),
        CLEAN.replace("slide_id,path,label,patient_id", "Slide ID,PATH,Label,case_id"),
        CLEAN.replace("tumor", "Tumor ", 1),
        CLEAN.replace("s/", "s\\"),
        CLEAN.replace("00123,", "00123.svs,", 1),
        CLEAN.replace("é b,s", "e\u0301 b,s"),
    ],
    ids=range(11),
)
def test_ordinary_variations_read_alike(here, text):
    assert samples(text) == EXPECTED


def test_workbook(here):
    book = openpyxl.Workbook()
    for line in ["Title", *CLEAN.splitlines()]:
        book.active.append(line.split(","))
    book.save("samples.xlsx")
    assert samples(samples="samples.xlsx") == EXPECTED


def test_clams_and_stamps_tables(here):
    clam = "case_id,slide_id,label\n" + "".join(f"{patient},{name},{label}\n" for name, label, patient in EXPECTED)
    assert samples(clam, slides="s") == EXPECTED
    Path("clini.csv").write_text("PATIENT,isMSI\n" + "".join(f"{patient},{label}\n" for _, label, patient in EXPECTED))
    stamp = "PATIENT,FILENAME\n" + "".join(f"{patient},{name}.h5\n" for name, _, patient in EXPECTED)
    assert samples(stamp, slides="s", clinical="clini.csv", columns={"label": "isMSI"}) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("s/NA", "s/gone"), r"row 3: the file s/gone\.svs does not exist"),
        (CLEAN.replace("a.2,", "a.1,"), r"the id 'a\.1' is used 2 times"),
        (CLEAN.replace("s/NA", "s/a.1"), r"slides NA, a\.1 have the same file content"),
        (CLEAN.replace("None,pa.1", ",pa.1"), r"row 4: slide 'a\.1' has no label"),
        (CLEAN.replace("label", "grade"), "no column named 'label'.*grade"),
        (CLEAN.replace("patient_id", "Label"), "appears twice"),
        (CLEAN.replace("pNA", "p,NA"), "row 3 has more cells"),
        (CLEAN.replace("patient_id", "mpp"), "row 2: the mpp 'p00123'"),
        ("", "no column named"),
    ],
    ids=range(9),
)
def test_faults_name_their_row_and_cause(here, text, message):
    with pytest.raises(SlidebagError, match=message):
        samples(text)


def patients(count, start=0):
    """Patients with one to three slides; a third are positive."""
    rows = [
        {"path": f"s/{n}_{k}.svs", "label": "abb"[n % 3], "patient_id": f"p{n}", "center": "XYZW"[n % 4]}
        for n in range(start, start + count)
        for k in range(1 + n % 5 // 2)
    ]
    slides(Path(row["path"]).stem for row in rows)
    return rows


def sides(folds):
    return [{sample.id: part for part in ("train", "val", "test") for sample in getattr(fold, part)} for fold in folds]


@pytest.mark.parametrize("seed", range(3))
def test_folds_are_grouped_stratified_and_test_everyone_once(here, seed):
    rows = patients(60 + seed)
    write_sheet("samples.csv", rows)
    folds = cohort(folds=5, split_seed=seed).folds
    assert Counter(sample.id for fold in folds for sample in fold.test) == Counter(
        Path(row["path"]).stem for row in rows
    )
    for fold in folds:
        train, val, test = ({sample.patient for sample in part} for part in (fold.train, fold.val, fold.test))
        assert len(train) + len(val) + len(test) == len(train | val | test) == 60 + seed
        assert len(val) == pytest.approx(0.15 * 48, abs=1.5)
        assert len({sample.patient for sample in fold.test if sample.label == "a"}) in (4, 5)
    random.Random(0).shuffle(rows)
    write_sheet("samples.csv", rows)
    assert sides(cohort(folds=5, split_seed=seed).folds) == sides(folds)


@pytest.mark.parametrize("scheme", [{"folds": 4}, {"test_fraction": 0.2}, {"holdout_center": "x"}], ids=str)
def test_nobody_moves_when_slides_are_added(here, scheme):
    write_sheet("samples.csv", patients(50))
    first = cohort(**scheme)
    first.ledger.save()
    write_sheet("samples.csv", patients(10, start=50) + patients(50))
    for before, after in zip(sides(first.folds), sides(cohort(**scheme).folds), strict=True):
        assert before.items() < after.items()


def test_holding_out_centres(here):
    write_sheet("samples.csv", patients(60))
    for fold, center in zip(cohort(holdout_center=["X", "Y"]).folds, "XY", strict=True):
        assert {sample.center for sample in fold.test} == {center}
        assert center not in {sample.center for sample in fold.train + fold.val}


def test_a_patient_on_both_sides_and_a_class_too_small_are_refused(here):
    rows = [row | {"split": "test" if int(row["patient_id"][1:]) > 20 else "train"} for row in patients(30)]
    write_sheet("samples.csv", [rows[0] | {"patient_id": "P29"}, *rows[1:]])
    with pytest.raises(SlidebagError, match=r"both sides of the split: p29 \((train|val) and test\)"):
        cohort()
    write_sheet("samples.csv", [rows[0] | {"label": "rare"}, *rows[1:]])
    with pytest.raises(SlidebagError, match="has no slide labelled rare"):
        cohort()


def test_a_label_that_follows_the_centre_is_said_up_front(here):
    rows = patients(60)
    write_sheet("samples.csv", rows)
    assert not cohort().notes
    write_sheet("samples.csv", [row | {"center": row["label"]} if n % 8 else row for n, row in enumerate(rows)])
    assert "label follows the centre" in cohort().notes[0]


def test_real_clam_splits_and_the_leaky_one(data, here):
    folder = data / "tcga_kidney"
    zipfile.ZipFile(folder / "pt_files.zip").extractall()
    kidney = {"samples": folder / "labels.csv", "features": "pt_files"}
    found = cohort(**kidney, splits=[folder / f"splits_{number}.csv" for number in range(3)])
    assert (len(found.samples), len(found.target.classes), len(found.folds)) == (905, 3, 3)
    assert "splits_0.csv lists 25 slides that the cohort lacks, 2 of them test slides." in found.notes
    with pytest.raises(SlidebagError, match=r"leaky_split\.csv: these patients are on both sides of the split: TCGA-"):
        cohort(**kidney, splits=folder / "leaky_split.csv")
