"""Through Snakemake itself: what runs, what does not run again, and what a user is told."""

import os
import re
import shutil
import tomllib
from itertools import pairwise, product
from pathlib import Path

import pandas as pd
import pytest
import torch
import yaml
from helpers import (
    ENVIRONMENT,
    ROOT,
    bag_config,
    build,
    command,
    documented,
    redone,
    small_config,
    snakemake,
    stored,
    tissue_image,
    write_bags,
    write_sheet,
    write_slide,
)
from snakemake.scheduling.job_scheduler import JobScheduler

TABLE = "results/tables/main.csv"


def rules_run(output):
    """The job counts that Snakemake prints."""
    return {name: int(count) for name, count in re.findall(r"^(\w+) +(\d+)$", output, re.M) if name != "total"}


@pytest.fixture(scope="module")
def finished(tmp_path_factory, drawn, small_weights):
    """A project whose table is built. Each test works on a copy, which is itself a move of the project."""
    folder, config = tmp_path_factory.mktemp("finished"), small_config(small_weights)
    config["tables"]["other"] = {"rows": ["stage3"]}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        write_sheet("samples.csv", drawn[:18])
        output = snakemake(config, "--cores", 8, "--resources=gpu=1", TABLE)
    return folder, config, output


@pytest.fixture
def project(finished, here):
    shutil.copytree(finished[0], here, dirs_exist_ok=True)
    return small_config(finished[1]["experiments"]["baseline"]["weights"])


def test_one_table_runs_only_what_it_needs(finished):
    folder, _, output = finished
    assert rules_run(output) == {"weights": 1, "tile": 2, "encode": 2, "train": 1, "predict": 1, "table": 1}
    table = pd.read_csv(folder / TABLE)
    metrics = [
        name + part
        for name in ("auc", "f1", "accuracy", "precision", "recall")
        for part in ("", "_sd", "_low", "_high")
    ]
    assert list(table.columns[:24]) == ["experiment", "test_set", "n", "runs", *metrics]
    assert table.loc[0, ["experiment", "test_set", "n", "runs"]].tolist() == ["baseline", "test", 6, 2]
    assert len(list((folder / "results/masks").rglob("*.jpg"))) == 18


def test_no_change_and_moved_slides_redo_nothing(project, drawn):
    shutil.copytree(drawn[0]["path"].parent, "moved")
    write_sheet("samples.csv", [row | {"path": f"moved/{row['path'].name}"} for row in reversed(drawn[:18])])
    assert "Nothing to be done" in snakemake(project, TABLE)


def test_a_new_test_slide_retrains_nothing(project, drawn):
    before = stored()
    write_sheet("samples.csv", [*drawn[:18], drawn[18] | {"split": "test"}])
    assert rules_run(snakemake(project, TABLE)) == {"tile": 1, "encode": 1, "predict": 1, "table": 1}
    assert redone(before) == {"tiles": 1, "features": 1, "predictions": 2}
    assert pd.read_csv(TABLE).n[0] == 7


def test_a_changed_setting_retrains_and_changing_it_back_does_not(project):
    before, original = stored(), Path(TABLE).read_text()
    project["experiments"]["baseline"]["epochs"] = 3
    assert rules_run(snakemake(project, TABLE)) == {"train": 1, "predict": 1, "table": 1}
    assert redone(before) == {"runs": 2, "predictions": 4}
    project["experiments"]["baseline"]["epochs"] = 2
    shutil.rmtree(".snakemake")  # so that nothing but slidebag's own stamp can notice
    assert rules_run(snakemake(project, TABLE)) == {"table": 1}
    assert Path(TABLE).read_text() == original


@pytest.mark.parametrize(
    ("slide", "rules"), [(0, {"train": 1, "predict": 1, "table": 1}), (2, {"table": 1})], ids=["training", "test"]
)
def test_a_changed_label(project, drawn, slide, rules):
    write_sheet("samples.csv", [row | {"label": "tumor"} if n == slide else row for n, row in enumerate(drawn[:18])])
    assert rules_run(snakemake(project, TABLE, "--dry-run")) == rules


def test_lost_and_truncated_features_are_rebuilt_when_next_needed(project):
    keys = pd.read_csv("results/splits/own.csv").set_index("slide_id").key
    (folder,) = Path("results/store/features").iterdir()
    (folder / f"{keys.s00}.h5").unlink()
    os.truncate(folder / f"{keys.s01}.h5", 3000)
    before = stored()
    project["experiments"]["baseline"]["seeds"] = 3
    snakemake(project, TABLE)
    assert redone(before) == {"features": 2, "runs": 1, "predictions": 2}


def test_bad_slides_are_each_named_once_and_the_others_finish(project, drawn):
    Path("junk.svs").write_text("junk")
    write_slide(Path("unscaled.tif"), tissue_image(256, 256), mpp=None)
    extra = [{"slide_id": name[:-4], "path": name, "patient_id": name} for name in ("junk.svs", "unscaled.tif")]
    write_sheet("samples.csv", [*drawn[:18], *(drawn[2] | row for row in extra), drawn[18] | {"split": "test"}])
    before = stored()
    output = snakemake(project, TABLE, ok=False)
    assert (
        len(re.findall(r"Error: junk\.svs is not a readable slide.*list 'junk' under the cohort's `exclude`", output))
        == 1
    )
    assert len(re.findall(r"Error: unscaled\.tif does not record its resolution.*`mpp` column", output)) == 1
    assert redone(before) == {"tiles": 1, "features": 1}


@pytest.mark.parametrize(
    ("change", "message"),
    [({"path": "gone.svs"}, "row 2: the file gone.svs does not exist"), ({"patient_id": "p2"}, "p2 (train and test)")],
)
def test_sheet_faults_stop_the_run_before_any_job(here, drawn, small_weights, change, message):
    write_sheet("samples.csv", [drawn[0] | change, *drawn[1:]])
    output = snakemake(small_config(small_weights), "all", ok=False)
    assert output.count(message) == output.count("Error") == 1
    assert not stored()


def test_a_table_needs_only_its_own_data(project):
    project["cohorts"]["absent"] = {"samples": "absent.csv"}
    project["tables"]["far"] = {"rows": ["baseline"], "set": {"cohort": "absent"}}
    assert "Nothing to be done" in snakemake(project, TABLE)
    assert "absent.csv cannot be opened" in snakemake(project, "results/tables/far.csv", ok=False)


def test_the_demos_graph_through_every_rule_and_then_nothing(here, small_weights):
    small = {
        "encoder": "test_resnet",
        "normalization": "own",
        "weights": str(small_weights),
        "seeds": 1,
        "epochs": 1,
        "width": 8,
    }
    config = {
        "include": "config",
        "cohorts": {"synthetic_detection": {"synthetic": {"slides": 16}}},
        "experiments": {"baseline": small, "ibmil_baseline": small, "ibmil": {"clusters": 2}},
        "tables": {"vib_severity": {"test_sets": ["corrupted_2"], "rows": ["stage3", "ibmil"]}},
        "targets": ["vib_severity", "stage3", "report"],
    }
    arguments = "--cores", 8, "--resources=gpu=1", "all"
    rules = {"synthesize", "tile", "weights", "encode", "corrupt", "train", "finetune", "dictionary", "predict"}
    rules |= {"average"}
    assert set(rules_run(snakemake(config, *arguments))) == rules | {"table", "figure", "model", "report_page", "all"}
    assert "Nothing to be done" in snakemake(config, *arguments)


def test_waiting_jobs_are_not_planned_again_every_second(here, monkeypatch):
    timers = []
    monkeypatch.setattr(JobScheduler, "_schedule_reevalutation", lambda _, delay: timers.append(delay))
    write_sheet("samples.csv", write_bags(20))
    build(bag_config(test_fraction=0.4))
    assert not timers


def test_snakemakes_own_report(project):
    snakemake(project, TABLE, "--report", "snakemake.html")
    assert "main.csv" in Path("snakemake.html").read_text()


def test_cluster_generic_gives_the_same_table(project):
    expected = Path(TABLE).read_text()
    for folder in ("results/store/runs", "results/store/predictions", "results/tables"):
        shutil.rmtree(folder)
    submit = Path("submit")
    submit.write_text('#!/bin/sh\necho "$1" >> submitted\nnohup sh "$2" >> scheduler.log 2>&1 &\necho $!\n')
    submit.chmod(0o755)
    request = "--cluster-generic-submit-cmd=./submit {rule}:gpu={resources.gpu}"
    snakemake(project, TABLE, "--workflow-profile", "cluster-generic", request, "--seconds-between-status-checks", 1)
    assert Path("submitted").read_text().split() == ["train:gpu=0", "predict:gpu=0", "table:gpu=0"]
    assert Path(TABLE).read_text() == expected


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_a_job_that_cannot_use_its_gpu_fails_and_says_what_to_do(project):
    shutil.rmtree("results/store/runs")
    assert "A GPU was asked for, but torch" in snakemake(project, TABLE, "--set-resources=train:gpu=1", ok=False)


def test_a_second_workflow_in_the_same_folder_is_refused(project):
    from slidebag.store.receipts import lock_results

    Path(TABLE).unlink()
    with lock_results():
        assert "Another workflow is running" in snakemake(project, TABLE, ok=False)


def test_killed_runs_resume_to_the_same_table(here):
    output = command("python", ROOT / "benchmarks" / "kills.py", "--kills", 3)
    assert "3 kills: the table is identical" in output


def test_an_installed_wheel_takes_the_documented_plug_in_through_ibmil_and_predict(here, tmp_path_factory, monkeypatch):
    site = tmp_path_factory.mktemp("site")
    command("python", "-m", "pip", "install", "--no-deps", "--target", site, ROOT)
    monkeypatch.setitem(ENVIRONMENT, "PYTHONPATH", str(site))
    example, config = documented("plugins.md")[0], yaml.safe_load(documented("plugins.md", "yaml")[0])
    assert len(example.splitlines()) < 40
    Path("top_tiles.py").write_text(example)
    write_sheet("samples.csv", write_bags(60, signal=6))
    config |= {"cohorts": bag_config(test_fraction=0.4)["cohorts"], "targets": ["experiments", "with_ibmil", "report"]}
    assert f"{site}/slidebag/packaged/profiles/default" in snakemake(config)
    table = pd.read_csv("results/tables/experiments.csv")
    assert (table.experiment.tolist(), table.auc.min() > 0.9) == (["mine", "with_ibmil"], True)
    assert "with_ibmil" in Path("results/report.html").read_text()

    command("slidebag", "predict", "results/models/with_ibmil", "bags", "--out=out", "--plugin=top_tiles.py")
    found = pd.read_csv("out/predictions.csv").set_index("slide_id").p_tumor
    expected = pd.read_csv("results/predictions/experiments.csv").query("experiment == 'with_ibmil'")
    expected = expected.groupby("slide_id").p_tumor.mean()
    assert found[expected.index].tolist() == pytest.approx(expected.tolist(), abs=1e-6)


def test_the_rule_graph_is_the_one_in_the_docs(here):
    printed = command("slidebag", "run", "--rulegraph", "mermaid-js")
    names = dict(re.findall(r"(id\d+)\[(\w+)\]", printed))
    edges = {(names[source], names[sink]) for source, sink in re.findall(r"(id\d+) --> (id\d+)", printed)}
    drawn = set()
    for line in documented("architecture.md", "mermaid")[0].splitlines():
        groups = [re.findall(r"\w+", part) for part in re.split(r"(?:-- [^>]*)?-->", line)]
        drawn |= {edge for sources, sinks in pairwise(groups) for edge in product(sources, sinks)}
    imported = {edge for edge in drawn if "import_features" in edge}
    assert {edge for edge in edges if edge[1] != "all"} == drawn - imported


def test_the_jobs_conda_environment_has_the_pinned_libraries_and_names_no_file():
    def name(requirement):
        return re.match(r"[\w-]+", requirement)[0].lower().replace("_", "-")

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [each for extra, names in project["optional-dependencies"].items() if extra != "dev" for each in names]
    pins = {name(line): line for line in (ROOT / "envs/pins.txt").read_text().split()}
    wanted = [pins[name(each)] for each in [*project["dependencies"], *extras] if not each.startswith("snakemake")]
    assert yaml.safe_load((ROOT / "envs/jobs.yaml").read_text())["dependencies"][-1]["pip"] == sorted(wanted, key=name)
