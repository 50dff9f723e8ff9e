"""Targets, units and splits as they are planned: what sheets come to, and what is refused."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import checked, planned, write_bags, write_sheet

from slidebag import SlidebagError
from slidebag.aggregators.base import AGGREGATORS
from slidebag.config.experiments import Stage
from slidebag.config.schema import load_config
from slidebag.methods.base import METHODS
from slidebag.mil.bags import Bag, Bags
from slidebag.mil.training import evaluate, fit
from slidebag.models.assembly import Assembler
from slidebag.models.contracts import check_aggregator
from slidebag.naming.numbers import Column, numbers_in
from slidebag.store.specs import Features, Run

CPU = torch.device("cpu")
SURVIVAL = {"kind": "survival", "time": "OS.time", "event": "OS"}
AGE = {"kind": "regression", "column": "age"}


@pytest.fixture
def patients(here):
    """80 patients, of whom every fourth has two slides, at ten centres that each see one class."""
    Path("s").mkdir()
    slides = [{"path": f"s/{n}{part}.svs", "patient": f"P{n}"} for n in range(80) for part in "ab"[: 1 + (n % 4 == 0)]]
    for row in slides:
        Path(row["path"]).write_text(row["path"])
    write_sheet("samples.csv", slides)
    rows = [{"patient": f"P{n}", "label": "ab"[n % 2], "center": f"C{n % 10}", "age": 20 + n / 2} for n in range(80)]
    return [row | {"OS": int(n % 3 == 0), "OS.time": 30 * n} for n, row in enumerate(rows)]


def config(experiment=None, **cohort):
    cohorts = {"c": {"samples": "samples.csv", "clinical": "clinical.csv"} | cohort}
    return {"cohorts": cohorts, "experiments": {"e": {"cohort": "c", "seeds": 1} | (experiment or {})}}


def cohort(rows, experiment=None, **settings):
    write_sheet("clinical.csv", rows)
    return planned(config(experiment, **settings)).graph.cohort("c")


def labels(found):
    return {sample.patient: sample.label for sample in found.samples}


def changed(rows, column, values):
    return [row | {column: values.get(n, row[column])} for n, row in enumerate(rows)]


def renamed(rows, old, new, change=lambda value: value):
    return [{name: value for name, value in row.items() if name != old} | {new: change(row[old])} for row in rows]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("1.5|-2|+3.|.5|1e-3|−4", [1.5, -2, 3, 0.5, 0.001, -4]),
        ("1,5|2,298|0", [1.5, 2.298, 0]),
        ("1,234.5|2,298|7", [1234.5, 2298, 7]),
        ("1.234,5|2.298|7", [1234.5, 2298, 7]),
        ("1 234|2\u00a0298,5|1'000", [1234, 2298.5, 1000]),
        ("1.234|2.298|3", [1.234, 2.298, 3]),
        ("45%|7.5 %", [0.45, 0.075]),
        ("214|2,298|87", "row 1.*two readings"),
        ("214|2.298|87", "row 1.*two readings"),
        ("1.5|2,5|3.5", "row 1.*another decimal mark"),
        ("3|<5|>90", "row 1: the x '<5' is not a number, as are 1 more"),
        ("3|45%", "not a number"),
        ("3|inf|1e999", "not a number, as are 1 more"),
        ("3|2020-01-05|1.2.3|1_000", "not a number, as are 2 more"),
    ],
)
def test_numbers_as_people_write_them(cells, expected):
    column = Column("x", cells.split("|"), [f"row {n}" for n in range(9)])
    if isinstance(expected, str):
        with pytest.raises(SlidebagError, match=expected):
            numbers_in(column)
    else:
        assert numbers_in(column) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("key", "header", "spelt"),
    [
        ("event", "OS", ("0.0", "1.0")),
        ("event", "OS", ("FALSE", "True")),
        ("event", "vital status", ("Alive", "Dead")),
        ("event", "OS_STATUS", ("0:LIVING", "1:DECEASED")),
        ("event", "uncensored", (0, 1)),
        ("event", "dead or alive", ("alive", "dead")),
        ("censored", "censorship", (1, 0)),
        ("censored", "CNSR", ("yes", "no")),
        ("censored", "status", ("Alive", "Dead")),
    ],
)
def test_each_way_to_state_the_event_gives_the_same_labels(patients, key, header, spelt):
    rows = renamed(patients, "OS", header, spelt.__getitem__)
    found = cohort(rows, target={"kind": "survival", "time": "os time", key: header})
    assert labels(found) == {f"P{n}": f"{30 * n}{'+' if n % 3 else ''}" for n in range(80)}


@pytest.mark.parametrize("header", ["censorship", "Censored", "is_censored", "OS.CNSR", "os_cens", "alive"])
def test_a_column_named_for_censoring_is_never_taken_for_events(patients, header):
    with pytest.raises(SlidebagError, match=f"clinical.csv: .* named for censoring.*`censored: {header}`"):
        cohort(renamed(patients, "OS", header), target=SURVIVAL | {"event": header})


def test_nor_the_other_way_round(patients):
    with pytest.raises(SlidebagError, match="named for events"):
        cohort(renamed(patients, "OS", "death"), target={"kind": "survival", "time": "OS.time", "censored": "death"})


@pytest.mark.parametrize(
    ("column", "values", "settings", "message"),
    [
        ("OS.time", {5: -3}, {}, "clinical.csv, row 7: the OS.time '-3' is negative"),
        ("OS.time", {5: "3 years"}, {}, "row 7: the OS.time '3 years' is not a number"),
        ("OS.time", {5: "[Not Available]"}, {}, r"'5a' has no OS.time \(1 '\[Not Available\]'\).*missing: exclude"),
        ("OS", {5: 2}, {}, "row 7: the OS '2' is neither 0 nor 1"),
        ("OS", dict.fromkeys(range(80), 0), {}, "no patient has had the event"),
        ("OS", dict.fromkeys(range(9, 80), 0), {}, "part has no event"),
        ("age", {5: "90+"}, {"target": AGE}, r"row 7: the age '90\+' is not a number"),
        ("age", dict.fromkeys(range(80), 5), {"target": AGE}, "every age is 5"),
        ("age", {}, {"target": {"column": "age"}}, "80 different numbers.*kind: regression, column: age"),
        ("age", {}, {"target": AGE | {"column": "Age2"}}, "clinical.csv: no column named 'Age2'"),
        ("age", {}, {"target": AGE | {"kind": "regresion"}}, "Did you mean 'regression'"),
        ("age", {}, {"target": AGE | {"time": "t"}}, "cohorts.c.target: unknown key 'time'"),
        ("age", {}, {"target": {"kind": "survival", "event": "OS"}}, "target.time: this key is required"),
        ("age", {}, {"target": SURVIVAL | {"censored": "c"}}, "name one column"),
        ("age", {}, {"unit": "slide"}, "always by patient"),
        ("age", {}, {"classes": ["0", "1"]}, "has no classes"),
    ],
)
def test_bad_targets_are_named(patients, column, values, settings, message):
    with pytest.raises(SlidebagError, match=message):
        cohort(changed(patients, column, values), **{"target": SURVIVAL} | settings)


def test_gaps_are_listed_and_relabel_reaches_numbers_and_events(patients):
    rows = changed(changed(patients, "age", {1: "", 2: "-999", 3: "90+", 5: "-1,5"}), "OS", {1: "NA", 2: "lost"})
    rows = [row | {"age": str(row["age"]).replace(".", ",")} for row in rows]
    found = cohort(rows, target=AGE, missing="exclude", relabel={"-999": None, "90+": "90"})
    assert (set(found.excluded), labels(found)["P3"], labels(found)["P5"]) == ({"1a", "2a"}, "90", "-1.5")
    found = cohort(rows, target=SURVIVAL, missing="exclude", relabel={"lost": "0"})
    assert (found.excluded, labels(found)["P2"]) == ({"1a": "no OS ('NA')"}, "60+")


def test_columns_that_differ_only_in_their_sign_are_told_apart(patients):
    rows = [row | {"CD8-": 1, "CD8+": row["age"]} for row in patients]
    assert labels(cohort(rows, target=AGE | {"column": "CD8+"}))["P1"] == "20.5"


@pytest.mark.parametrize(
    ("experiment", "message"),
    [
        ({"method": "remix"}, "`method: remix` needs classes"),
        ({"method": "tile_finetune"}, "`method: tile_finetune` needs classes"),
        ({"balanced": True}, "`balanced` needs classes"),
        ({"instance_weight": 0.3}, "`instance_weight` needs classes"),
        ({"loss": "bce"}, "target: unknown loss 'bce'"),
        ({"decision": "youden"}, "`decision` and `calibrate` need classes"),
        ({"calibrate": True}, "`decision` and `calibrate` need classes"),
    ],
)
@pytest.mark.parametrize("target", [SURVIVAL, AGE], ids=["survival", "regression"])
def test_what_needs_classes_is_refused_when_planning(patients, target, experiment, message):
    with pytest.raises(SlidebagError, match=message):
        cohort(patients, experiment, target=target)


@pytest.mark.parametrize("name", AGGREGATORS)
@pytest.mark.parametrize("target", [SURVIVAL, AGE], ids=["survival", "regression"])
def test_every_aggregator_keeps_its_contract_and_learns_a_quantity(name, target):
    """The first feature of a bag's tiles is its value, and the log of its hazard."""
    found, rng = load_config(config(target=target)).cohorts["c"].target, np.random.default_rng(0)
    small = {"aggregator": name, "width": 16, "landmarks": 2, "epochs": 3, "lr": 0.01}
    stage, truth = Stage(METHODS.default, small, type(found)), rng.normal(size=48)
    values = truth.tolist() if target is AGE else [(np.exp(-each), n % 4 > 0) for n, each in enumerate(truth)]
    choice = found.in_training(stage.loss, values)
    check_aggregator(stage.aggregator, 4, choice, sizes=[1, 7])
    tiles = torch.from_numpy(rng.normal(size=(48, 4, 4)) / 3 + truth[:, None, None] * [1, 0, 0, 0]).float()
    bags, labelled = Bags(lambda n: Bag(tiles[n]), CPU, 1 << 20), list(enumerate(found.taught(values, values)))
    run = Run(
        seed=0,
        split="",
        target=choice,
        features=Features(),
        aggregator=stage.aggregator.choice,
        training=stage.training,
    )
    model = Assembler(CPU).fresh(run, 4)
    fit(model, bags, labelled[:32], labelled[32:], stage.training, 0)
    answers = list(evaluate(model, bags, range(32, 48)))
    assert np.corrcoef([each.logits.item() for each in answers], truth[32:])[0, 1] > 0.7
    assert answers[0].scores.std() > 0


def test_folds_share_out_events_and_values_and_scale_by_their_own_training_patients(patients):
    for fold in cohort(patients, target=SURVIVAL).folds:
        assert len({each.patient for each in fold.test if "+" not in each.label}) in (5, 6)
    write_sheet("clinical.csv", patients)
    plan = planned(config(target=AGE, unit="patient"))
    for fold, run in zip(plan.graph.cohort("c").folds, plan.output("model", "e").task.model.runs, strict=True):
        train, test = (
            list({each.patient: float(each.label) for each in part}.values()) for part in (fold.train, fold.test)
        )
        assert abs(np.mean(test) - 39.75) < 3
        assert (run.target.options["centre"], run.target.options["spread"]) == pytest.approx(
            (np.mean(train), np.std(train))
        )


def test_a_patient_whose_slides_disagree_cannot_be_one_bag(here):
    write_sheet("samples.csv", [row | {"patient": n // 2} for n, row in enumerate(write_bags(40))])
    with pytest.raises(SlidebagError, match=r"slides differ: 0 \(normal and tumor\), 1 "):
        planned(config(clinical=None, features="bags", unit="patient"))


def test_a_child_takes_its_parents_keys_but_not_those_of_a_target_or_split_that_it_replaces():
    parent = {"classes": ["b", "a"], "columns": {"label": "x", "center": "site"}, "tiles": {"mpp": 1}, "folds": 3}
    found = config(**parent)
    found["cohorts"] |= {"child": {"from": "c", "target": AGE, "test_fraction": 0.2, "tiles": {"size": 64}}}
    found["cohorts"] |= {"grouped": {"from": "c", "group_folds": "center"}, "last": {"from": "child", "note": "n"}}
    _, child, grouped, last = load_config(found).cohorts.values()
    assert (child.classes, child.columns, child.folds, child.tiles.mpp) == (None, {"center": "site"}, None, 1)
    assert (grouped.classes, grouped.folds, last.target, last.tiles.size) == (["b", "a"], 3, child.target, 64)
    for name, message in ("last", "inherit from each other"), ("cc", "unknown cohort 'cc'"):
        found["cohorts"]["c"]["from"] = name
        with pytest.raises(SlidebagError, match=message):
            load_config(found)


def test_twenty_biomarkers_with_different_gaps_encode_each_slide_in_one_job(patients):
    rows = [row | {f"m{k}": "" if n in (k, 79) else (n + k) % 2 for k in range(20)} for n, row in enumerate(patients)]
    write_sheet("clinical.csv", rows)
    found = config({"cohort": "m0"}, missing="exclude")
    found["cohorts"] |= {f"m{k}": {"from": "c", "target": {"column": f"m{k}"}} for k in range(20)}
    found["tables"] = {"markers": {"rows": ["e"], "vary": {"cohort": [f"m{k}" for k in range(20)]}}}
    plan = planned(found)
    for step in ("tile", "encode"):
        jobs = [job for job in plan.graph.jobs.values() if job.step == step]
        counts = Counter(key for job in jobs for key in plan.graph.manifests[job.task.slides])
        assert (len(counts), set(counts.values())) == (99, {1})  # one patient has no marker at all
    assert len({cell.truth for cell in plan.output("table", "markers").task.cells}) == 20


def centers(samples):
    return {sample.center for sample in samples}


def test_grouped_folds_keep_centres_and_patients_whole_and_stay_as_they_are(patients):
    found = cohort(patients[:75], group_folds="center", missing="exclude")
    for fold in found.folds:
        assert centers(fold.test).isdisjoint(centers(fold.train + fold.val))
        assert (len(centers(fold.test)), {sample.label for sample in fold.test}) == (2, {"a", "b"})
    found.ledger.save()
    later = cohort(changed(patients, "center", dict.fromkeys(range(75, 80), "new")), group_folds="center")
    assert [centers(fold.test) - {"new"} for fold in later.folds] == [centers(fold.test) for fold in found.folds]


def test_centres_that_share_a_patient_share_a_fold(here):
    rows = [row | {"center": n // 4, "patient": n if n != 38 else 0} for n, row in enumerate(write_bags(40))]
    write_sheet("samples.csv", rows)
    folds = planned(config(clinical=None, features="bags", group_folds="center")).graph.cohort("c").folds
    assert any(centers(fold.test) >= {"0", "9"} for fold in folds)


def test_there_are_as_many_grouped_folds_as_the_centres_allow(patients):
    rows = [row | {"center": f"C{n % 6}"} for n, row in enumerate(patients)]
    assert len(cohort(rows, group_folds="center").folds) == 3
    with pytest.raises(SlidebagError, match=r"the class '.' is at only 3 .*`folds: 3`"):
        cohort(rows, group_folds="center", folds=5)
    with pytest.raises(SlidebagError, match="needs every slide's centre, but 1a have none"):
        cohort(changed(rows, "center", {1: ""}), group_folds="center")


def test_check_gives_the_remedy_where_labels_follow_centres(here, capsys):
    write_sheet("samples.csv", [row | {"center": n % 6} for n, row in enumerate(write_bags(60))])
    found = config(features="bags")
    del found["cohorts"]["c"]["clinical"]
    checked(found)
    assert "`group_folds: center` tests on centres" in capsys.readouterr().out
    with pytest.raises(SlidebagError, match="`group_folds: center` holds out several"):
        planned(config(clinical=None, features="bags", holdout_center="0"))


def test_an_external_cohort_needs_the_same_kind_of_target(patients):
    write_sheet("clinical.csv", patients)
    found = config(target=SURVIVAL) | {"test_sets": {"other": {"cohort": "other"}}}
    found["cohorts"]["other"] = {"from": "c", "target": AGE}
    with pytest.raises(SlidebagError, match="different kinds of target"):
        planned(found | {"tables": {"t": {"rows": ["e"], "test_sets": ["other"]}}})
    found = config(target=AGE) | {"figures": {"f": {"kind": "reliability", "table": "experiments"}}}
    with pytest.raises(SlidebagError, match="needs a table with a classification target"):
        planned(found)
