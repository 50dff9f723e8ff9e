"""Sheets as hospitals and other tools export them, through `slidebag check`."""

import csv
import json
import shutil
import zipfile
from pathlib import Path

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest
import torch
from helpers import bag_config, build, checked, write_bags, write_sheet

from slidebag import SlidebagError


@pytest.fixture
def rows(here):
    return write_bags(60)


def cohort(rows=None, **settings):
    if rows:
        write_sheet("samples.csv", rows)
    return checked(bag_config(**settings)).graph.cohort("own")


def parts(found):
    return [[sorted(each.id for each in part) for part in (fold.train, fold.val, fold.test)] for fold in found.folds]


def assert_people_stay_together(found):
    """Slides n and n + 30 are one person's."""
    assert len({sample.patient for sample in found.samples}) == 30
    for part in (part for fold in parts(found) for part in fold):
        assert {f"s{(int(name[1:]) + 30) % 60:03}" for name in part} == set(part)


@pytest.mark.parametrize(
    "header",
    ["MRN", "Patient No", "Patient #", "Medical Record Number", "pat_id", "Donor", "Anon. Patient ID", "NHS No"],
)
def test_the_patient_outranks_the_case(rows, header):
    assert_people_stay_together(cohort([row | {"Case ID": f"H{n}", header: n % 30} for n, row in enumerate(rows)]))


@pytest.mark.parametrize("both", [False, True])
def test_the_patient_may_be_in_the_clinical_sheet(rows, both):
    cases = [{"Case ID": f"H{n}", "MRN": n % 30, "label": "ab"[n // 15 % 2]} for n in range(60)]
    write_sheet("clinical.csv", cases)
    listed = [{"slide_id": f"s{n:03}", "Case ID": f"H{n}"} | ({"MRN": n % 30} if both else {}) for n in range(60)]
    assert_people_stay_together(cohort(listed, clinical="clinical.csv"))


def test_a_barcode_outranks_a_case_column_that_repeats_the_slide(rows):
    names = [f"TCGA-ZZ-{n % 30:04}-01Z-00-DX{n // 30}" for n in range(60)]
    for row, name in zip(rows, names, strict=True):
        Path("bags", f"{row['slide_id']}.h5").rename(f"bags/{name}.h5")
    found = cohort([row | {"slide_id": name, "case_id": name} for row, name in zip(rows, names, strict=True)])
    assert {sample.patient for sample in found.samples} == {name[:12] for name in names}


def test_columns_that_disagree_on_the_patient_are_refused_until_one_is_named(rows):
    rows = [row | {"patient_id": n, "MRN": n % 30} for n, row in enumerate(rows)]
    with pytest.raises(SlidebagError, match="'patient_id' and 'MRN' group the slides differently"):
        cohort(rows)
    assert_people_stay_together(cohort(columns={"patient_id": "MRN"}))


@pytest.mark.parametrize(
    "forms", [("{}", "{:03}"), ("{}", "{}.0"), ("{:03}", "{},0"), ("P-{:03}", "p{}"), ("12{:03}", "12,{:03}")], ids=str
)
def test_spellings_of_one_patient(rows, forms):
    found = cohort([row | {"patient_id": forms[n // 30].format(n % 30)} for n, row in enumerate(rows)])
    assert_people_stay_together(found)
    assert "in a second way" in found.notes[0]


@pytest.mark.parametrize(("cell", "message"), [("unknown", "has no patient"), ("1.23457E+11", "has rounded")])
def test_a_cell_that_names_no_patient(rows, cell, message):
    with pytest.raises(SlidebagError, match=message):
        cohort([row | {"patient_id": n if n else cell} for n, row in enumerate(rows)])


PLACEHOLDERS = ["NA", "#N/A", "nan", "NULL", "?", "-", "'--", "not reported", "[Not Available]", "n.a.", "<NA>", ""]
PLACEHOLDERS += ["Unknown", "#VALUE!", "[Discrepancy]"]


def test_placeholders_are_missing_labels(rows, capsys):
    holes = [row | {"label": text} for row, text in zip(rows, PLACEHOLDERS, strict=False)]
    with pytest.raises(SlidebagError, match=r"'s000' has no label.*`missing: exclude`") as caught:
        cohort(holes + rows[len(holes) :])
    assert len(str(caught.value).splitlines()) == 1
    found = cohort(missing="exclude")
    assert (list(found.target.classes), list(found.excluded)) == (
        ["normal", "tumor"],
        [row["slide_id"] for row in holes],
    )
    assert "Left out, no label ('#N/A'): s001" in capsys.readouterr().out


def test_a_placeholder_that_the_config_names_is_a_class(rows):
    signs = [row | {"label": "-+"[n % 2]} for n, row in enumerate(rows)]
    assert list(cohort(signs, classes=["-", "+"]).target.classes) == ["-", "+"]
    assert cohort(relabel={"-": "negative"}).target.classes == ("+", "negative")


def test_numbers_are_one_class_and_one_centre_however_written(rows):
    spelt = ["0", "1", "0", "1", "0.0", "1.0", "00", "1.00E+00"]
    found = cohort([row | {"label": spelt[n % 8], "center": [*spelt, "n/a"][n % 9]} for n, row in enumerate(rows)])
    assert (list(found.target.classes), {sample.center for sample in found.samples}) == (["0", "1"], {"0", "1", ""})


@pytest.mark.parametrize("comments", [{40: '"see report'}, {20: '"a', 40: '"b'}, {20: '"a', 40: 'b"'}, {59: '"last'}])
def test_a_stray_quote_swallows_no_row(rows, comments):
    lines = [f"{row['slide_id']},{row['label']},{comments.get(n, '')}" for n, row in enumerate(rows)]
    Path("samples.csv").write_text("\n".join(["slide_id,label,comment", *lines]))
    with pytest.raises(SlidebagError, match=f"line {min(comments) + 2} opens a quote"):
        cohort()


def test_line_breaks_and_quotes_within_a_cell_are_no_fault(rows):
    assert len(cohort([row | {"comment": 'a 2" block, recut\nsee "B", later'} for row in rows]).samples) == 60


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title == "hidden" else "visible"
        for row in [rows[0], *(row.values() for row in rows)]:
            sheet.append(list(row))
    book.save("samples.xlsx")
    return book


def test_only_the_visible_worksheet_is_read_and_a_second_one_is_refused(rows):
    workbook(hidden=rows[:40], final=rows)
    assert len(cohort(samples="samples.xlsx").samples) == 60
    for second in (rows[40:], [{"slide_id": row["slide_id"], "grade": 1} for row in rows[40:]]):
        workbook(first=rows[:40], second=second)
        with pytest.raises(SlidebagError, match="worksheets 'first', 'second'"):
            cohort(samples="samples.xlsx")


def test_a_merged_cell_holds_for_all_its_rows(rows):
    book = workbook(slides=[row | {"center": "AB"[n // 30]} for n, row in enumerate(rows)])
    book["slides"].merge_cells("C2:C31")
    book.save("samples.xlsx")
    assert [sample.center for sample in cohort(samples="samples.xlsx").samples] == ["A"] * 30 + ["B"] * 30


def test_a_zip_named_xlsx(rows):
    with zipfile.ZipFile("samples.xlsx", "w") as archive:
        archive.writestr("samples.csv", "slide_id,label")
    with pytest.raises(SlidebagError, match=r"samples\.xlsx is not a readable workbook"):
        cohort(samples="samples.xlsx")


def test_a_split_under_another_header_is_never_ignored(rows):
    with pytest.raises(SlidebagError, match="'Set' looks like a split"):
        cohort([row | {"Set": "Test" if n < 20 else "Train"} for n, row in enumerate(rows)])
    found = parts(cohort([row | {"fold": n // 20} for n, row in enumerate(rows)]))
    assert [test for _, _, test in found] == [[row["slide_id"] for row in rows[n : n + 20]] for n in (0, 20, 40)]


@pytest.mark.parametrize("kind", ["samples", "splits"])
def test_renaming_a_file_moves_nobody(rows, kind):
    def listing(name, rows):
        if kind == "samples":
            write_sheet(name, [row | {"split": "test" if int(row["slide_id"][1:]) > 49 else "train"} for row in rows])
        else:
            write_sheet("samples.csv", rows)
            write_sheet(name, [{"train": row["slide_id"], "test": f"s05{n % 10}"} for n, row in enumerate(rows[:-10])])
        return cohort(**{kind: name})

    first = listing("a.csv", rows[6:])
    assert parts(listing("b.csv", rows[6:])) == parts(first)
    first.ledger.save()
    grown = listing("a.csv", rows)
    grown.ledger.save()
    assert parts(listing("b.csv", rows)) == parts(grown)


def test_a_respelt_patient_stays_in_their_fold(rows):
    first = cohort([row | {"patient_id": f"{n:03}"} for n, row in enumerate(rows)])
    first.ledger.save()
    assert parts(cohort([row | {"patient_id": n} for n, row in enumerate(rows)])) == parts(first)
    assert "007" in json.loads(first.ledger.path.read_text())["5 folds, seed 0"]


@pytest.fixture
def external(rows):
    """Another lab's slides, as .pt files with a sheet that has no patient column."""
    write_sheet("samples.csv", [row | {"patient_id": f"p{n}"} for n, row in enumerate(rows)])
    Path("other").mkdir()
    for number in range(10):
        torch.save(torch.randn(6, 8, generator=torch.manual_seed(number)), f"other/x{number}.pt")
    config = bag_config({"rows": ["base"], "test_sets": ["other"]})
    config["cohorts"]["other"] = {"samples": "other.csv", "features": "other"}
    listed = [{"slide_id": f"x{n}", "label": row["label"]} for n, row in enumerate(rows[:10])]
    return config | {"test_sets": {"other": {"cohort": "other"}}}, listed


@pytest.mark.parametrize(
    ("name", "message"), [("s007", "share the slides s007"), ("renamed", "have the same features")]
)
@pytest.mark.parametrize("suffix", [".pt", ".csv"])
def test_a_training_slide_in_another_format_is_no_external_slide(external, name, message, suffix):
    config, listed = external
    write_sheet("other.csv", listed)
    checked(config)
    with h5py.File("bags/s007.h5") as file:
        bag = np.roll(file["features"][:], 1, axis=0)
    if suffix == ".pt":
        torch.save(torch.from_numpy(bag).half(), f"other/{name}.pt")
    else:
        pd.DataFrame(bag).to_csv(f"other/{name}.csv", index=False, float_format="%.4f")
    write_sheet("other.csv", [*listed, {"slide_id": name, "label": "tumor"}])
    for attempt in (checked, build):
        with pytest.raises(SlidebagError, match=message):
            attempt(config)


def test_a_training_slide_in_another_format_does_not_validate(rows):
    with h5py.File(twin := Path("bags/s000.h5")) as file:
        torch.save(torch.from_numpy(file["features"][:]), twin.with_name("again.pt"))
    parted = [row | {"split": ("train", "val", "test")[number % 3]} for number, row in enumerate(rows)]
    write_sheet("samples.csv", [*parted, parted[0] | {"slide_id": "again", "split": "val"}])
    with pytest.raises(SlidebagError, match="have the same features"):
        build(bag_config())


@pytest.fixture
def hard_case(data, here):
    def load(name):
        shutil.copytree(
            data / "hard_cases/sheets" / Path(name).parent, here, dirs_exist_ok=True, copy_function=shutil.copyfile
        )
        here.chmod(0o755)
        return Path(Path(name).name).read_text()

    return load


@pytest.mark.parametrize("name", ["placeholder", "two_headers"])
def test_hard_cases_with_a_missing_grade(hard_case, name):
    config = hard_case(f"clinical/{name}.yaml")
    with pytest.raises(SlidebagError, match=r"has no label.*12 '\[Not Available\]'"):
        checked(config)
    found = checked(config.replace("features: features", "features: features, missing: exclude")).graph.cohort("c")
    assert (list(found.target.classes), len(found.samples)) == (["G2", "G3"], 24)


@pytest.mark.parametrize("name", ["gdc", "manifest"])
def test_hard_cases_join_on_the_barcode(hard_case, name):
    config = hard_case(f"clinical/{name}.yaml")
    truth = pd.read_csv("gdc_like.tsv", sep="\t").set_index("submitter_id").vital_status.to_dict()
    assert {sample.patient: sample.label for sample in checked(config).graph.cohort("c").samples} == truth
    Path("gdc_like.tsv").write_text(Path("gdc_like.tsv").read_text().replace("TCGA-ZZ-", "other"))
    with pytest.raises(SlidebagError, match=r"No patient of .*TCGA barcode.*case_id.*submitter_id"):
        checked(config)


@pytest.mark.parametrize("name", ["float", "float_val"])
def test_hard_cases_with_ids_as_floats(hard_case, name):
    found = checked(hard_case(f"splits/{name}.yaml")).graph.cohort("c")
    listed = pd.read_csv(f"splits_{name}.csv")
    assert parts(found) == [[sorted(str(int(n)) for n in listed[part].dropna()) for part in ("train", "val", "test")]]


def test_validation_slides_that_match_nothing_are_not_replaced(hard_case):
    config = hard_case("splits/float_val.yaml")
    Path("splits_float_val.csv").write_text(Path("splits_float_val.csv").read_text().replace(".0", "_HE"))
    with pytest.raises(SlidebagError, match="none of its val slides"):
        checked(config)


def test_hard_case_with_fold_columns(hard_case):
    found = checked(hard_case("splits/fold_columns.yaml")).graph.cohort("c")
    listed = pd.read_csv("folds.tsv", sep="\t", dtype=str)
    expected = [sorted(listed.slide_id[listed[column] == "test"]) for column in ("fold_0", "fold_1")]
    assert [test for _, _, test in parts(found)] == expected


@pytest.mark.parametrize("as_folder", [False, True])
def test_hard_case_with_a_file_for_each_part(hard_case, as_folder):
    config = hard_case("splits/per_part.yaml")
    if as_folder:
        config = config.replace("per_part/train.csv, per_part/val.csv, per_part/test.csv", "per_part")
    files = [Path(f"per_part/{part}.csv").read_text().splitlines() for part in ("train", "val", "test")]
    expected = [sorted(row["slide_id"] for row in csv.DictReader(lines)) for lines in files]
    assert parts(checked(config).graph.cohort("c")) == [expected]


def test_the_gdcs_double_rows_and_a_class_that_looks_like_a_placeholder(rows):
    write_sheet("clinical.csv", [{"patient": n, "label": ("R", "NR")[n % 2]} for n in range(60) for _ in range(2)])
    listed = [{"slide_id": row["slide_id"], "patient": f"{n}.0"} for n, row in enumerate(rows)]
    assert [each.label for each in cohort(listed, clinical="clinical.csv").samples] == ["R", "NR"] * 30


def test_a_case_without_a_clinical_row_does_not_take_its_patients_other_label(rows):
    listed = [{"slide_id": row["slide_id"], "Case ID": f"H{n}", "MRN": n % 30} for n, row in enumerate(rows)]
    write_sheet("clinical.csv", [{"Case ID": f"H{n}", "MRN": n % 30, "label": "ab"[n % 2]} for n in range(59)])
    assert list(cohort(listed, clinical="clinical.csv", missing="exclude").excluded) == ["s059"]
