"""The config, and the jobs that it expands into."""

import copy
import os
import sys
from collections import Counter
from pathlib import Path

import pytest
import yaml
from helpers import ROOT, command, planned, small_config, write_sheet

from slidebag import SlidebagError
from slidebag.config import schema
from slidebag.config.experiments import resolve
from slidebag.config.options import components_with_options
from slidebag.config.schema import load_config
from slidebag.graph.resources import threads
from slidebag.store.specs import Synthetic, Tiling
from slidebag.targets.base import TARGETS

BASE = yaml.safe_load("""
cohorts: {c: {synthetic: {slides: 32}}}
experiments:
  baseline: {encoder: resnet18, aggregator: abmil, seeds: 3, epochs: 40, lr: 2e-4}
  ibmil: {from: baseline, method: ibmil, clusters: 4}
  stage1: {from: baseline, method: vib, beta: 0.1, top_k: 16, epochs: 7}
  stage2: {from: stage1, method: finetune, backbone_lr: 1.0e-5}
  stage3: {from: stage2, method: retrain, aggregator: clam_sb}
""")


def changed(path, value):
    config = entry = copy.deepcopy(BASE)
    *parents, last = path.split(".")
    for name in parents:
        entry = entry.setdefault(name, {})
    entry[last] = value
    return config


def jobs(plan, table, *steps):
    return [job for job in plan.output("table", table).ancestors if job.step in steps]


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("experiment", {}, "unknown key 'experiment'. Did you mean 'experiments'"),
        ("experiments.baseline.epoch", 3, "experiments.baseline: unknown key 'epoch'. Did you mean 'epochs'"),
        ("experiments.baseline.aggregator", "CLAM-SB", "Did you mean 'clam_sb'"),
        ("experiments.baseline.cohort", "cc", "unknown cohort 'cc'. Did you mean 'c'"),
        ("experiments.baseline.epochs", 0, "epochs: input should be greater than 0"),
        ("experiments.baseline.beta", 1, "`beta` has no effect here: it needs `method: vib`"),
        ("experiments.baseline.from", "stage3", "inherit from each other"),
        ("experiments.stage2.from", "baseline", "needs `from` to name a vib experiment"),
        ("experiments.ibmil.from", "basline", "Did you mean 'baseline'"),
        ("experiments.ibmil.clusters", 500, "too few for `clusters: 500`"),
        ("experiments.baseline.weights", "gone.pt", "gone.pt does not exist"),
        ("cohorts.c.tiles", {"mmp": 1}, "Did you mean 'mpp'"),
        ("tables.t", {"rows": ["stage11"]}, "Did you mean 'stage1'"),
        ("tables.t", {"rows": [{"experiment": "ibmil", "vary": {"cluster": [2]}}]}, "Did you mean 'clusters'"),
        ("tables.a/t", {"rows": ["ibmil"]}, "names a file"),
        ("test_sets.blurred", {"severity": 3}, "`severity` has no effect without `corruption`"),
        ("targets", ["experimnts"], "Did you mean 'experiments'"),
    ],
)
def test_mistakes_are_named_with_a_suggestion(here, path, value, message):
    with pytest.raises(SlidebagError, match=message):
        planned(changed(path, value))


def test_stage_2_has_its_own_training_and_stage_3_the_baselines():
    stages = [resolve(load_config(BASE), name) for name in ("stage1", "stage2", "stage3")]
    assert [each.last.aggregator.name for each in stages] == ["abmil", "abmil", "clam_sb"]
    assert [(each.last.training.epochs, each.last.training.lr) for each in stages] == [
        (7, 2e-4),
        (30, 1e-4),
        (40, 2e-4),
    ]
    assert stages[1]["top_k"] == 16


def test_a_varied_setting_reaches_the_stages_that_it_concerns():
    config = load_config(BASE)
    stage3 = resolve(config, "stage3").with_settings({"aggregator": "max", "encoder": "resnet34", "beta": 5})
    stage1 = stage3.upstream.upstream
    assert (stage1["aggregator"], stage1["encoder"], stage1["beta"]) == ("abmil", "resnet34", 5)
    assert resolve(config, "ibmil").with_settings({"aggregator": "dsmil"}).upstream["aggregator"] == "dsmil"


def test_equal_cells_are_one_job_and_rows_meet_their_own_reference(here):
    vary = {"aggregator": ["mean", "abmil"]}
    rows = [{"experiment": name, "vary": vary} for name in ("baseline", "ibmil")]
    plan = planned(BASE | {"tables": {"a": {"rows": ["baseline"]}, "b": {"rows": rows}}})
    assert set(jobs(plan, "a", "train", "encode")) < set(jobs(plan, "b", "train", "encode"))
    assert len(jobs(plan, "b", "train")) == 4
    assert [cell.reference for cell in plan.output("table", "b").task.cells] == [None, None, 0, 1]


def test_vib_top_k_trains_one_model_per_seed(here):
    plan = planned({"include": "config", "experiments": {"baseline": {"seeds": 2}}})
    runs = [run for job in jobs(plan, "vib_top_k", "train") for run in job.task.runs if run.gate]
    assert sorted(run.seed for run in runs) == [0, 1]
    assert len(jobs(plan, "vib_top_k", "predict")[0].task.predictions) == 24  # of test and validation slides
    assert {job.task.weights.name for job in jobs(plan, "vib_top_k", "weights")} == {"resnet50_trunc"}


def test_no_folds_or_seeds_encoder_saw_its_test_slides(here):
    plan = planned(changed("cohorts.c.folds", 3) | {"tables": {"t": {"rows": ["stage3"]}}})
    predictions, manifests = jobs(plan, "t", "predict")[0].task.predictions, plan.graph.manifests
    assert len({each.run.features.key for each in predictions}) == 9
    for each in predictions:
        tuned = each.run.features.tuned
        if each.slides not in {tested.key for tested in plan.graph.cohort("c").test_sets}:
            assert manifests[each.slides] == [key for key, _ in manifests[each.run.split]["val"]]
            continue
        for run in (each.run, tuned, tuned.tuning.selector):
            seen = {key for part in manifests[run.split].values() for key, _ in part}
            assert seen.isdisjoint(manifests[each.slides])
            assert run.seed == each.run.seed


def test_an_external_cohort_must_be_external(here, drawn, small_weights):
    write_sheet("samples.csv", drawn[:16])
    config = small_config(small_weights, t={"rows": ["baseline"], "test_sets": ["other"]})
    config["cohorts"]["other"] = config["cohorts"]["own"] | {"samples": "other.csv"}
    config["test_sets"] = {"other": {"cohort": "other"}}
    for rows, message in [
        (drawn[:1], "share the slides s00"),
        ([drawn[20] | {"patient_id": "p0"}], "share the patients p0"),
    ]:
        write_sheet("other.csv", rows + drawn[16:20])
        with pytest.raises(SlidebagError, match=message):
            planned(config)


@pytest.mark.parametrize(("megabytes", "expected"), [(0.1, (1, 1)), (5, (8, 1)), (50, (8, 4))])
def test_threads_follow_the_size_of_the_slides_however_few_they_are(here, megabytes, expected):
    rows = [{"path": f"{n}.svs", "label": "ab"[n % 2], "split": ["train", "val", "test"][n // 2]} for n in range(6)]
    for row in rows:
        Path(row["path"]).write_text(row["path"])
        os.truncate(row["path"], int(megabytes * 1e6))
    write_sheet("samples.csv", rows)
    plan = planned({"cohorts": {"c": {"samples": "samples.csv"}}, "experiments": {"e": {}}})
    found = {
        (job.step, threads(job.step, job.load)) for job in plan.graph.jobs.values() if job.step in ("encode", "train")
    }
    assert found == set(zip(("encode", "train"), expected, strict=True))


def test_the_demo_defines_every_table_and_figure_of_both_papers(here):
    kinds = Counter(kind for kind, _ in planned({"include": "config"}).targets)
    assert kinds == {"table": 13, "figure": 19, "model": 15, "report": 1}


def test_planning_imports_nothing_heavy(here):
    script = (
        "import sys; from slidebag.workflow.rules import Planner; Planner([], {}, True, bool);"
        "print(sorted({'torch', 'pandas', 'sklearn', 'h5py', 'openslide'} & set(sys.modules)))"
    )
    assert command(sys.executable, "-c", script).strip() == "[]"


def test_every_key_is_in_the_reference():
    manual = Path(ROOT, "config", "README.md").read_text()
    models = [value for value in vars(schema).values() if isinstance(value, type) and issubclass(value, schema.Strict)]
    keys = {
        field.alias or name
        for model in [*models, *components_with_options(), *TARGETS.values(), Tiling, Synthetic]
        for name, field in model.model_fields.items()
        if name != "positive"
    }
    assert not {key for key in keys if f"`{key}`" not in manual}
