"""A config means what was typed, and every setting in it has an effect."""

from pathlib import Path

import pandas as pd
import pytest
from helpers import ROOT, bag_config, checked, command, write_bags, write_sheet

from slidebag import SlidebagError
from slidebag.config.schema import load_config
from slidebag.config.yaml_files import read_yaml

IDS = ["1.1", "1.10", "0150", "104", "1_0", "10", "1:30", "90", "NULL", "2020-01-01"]


@pytest.fixture
def rows(here):
    rows = [row | {"label": ("no", "yes")[n % 2]} for n, row in enumerate(write_bags(50))]
    for row, name in zip(rows, IDS, strict=False):
        Path("bags", f"{row['slide_id']}.h5").rename(f"bags/{name}.h5")
        row["slide_id"] = name
    write_sheet("samples.csv", rows)


def text(cohort="", rest="experiments: {e: {aggregator: mean, seeds: 1, epochs: 1, lr: 1e-3}}"):
    return f"cohorts:\n  c: {{samples: samples.csv, features: bags, {cohort}}}\n{rest}\n"


def test_ids_and_classes_stay_as_typed_in_the_workflow(rows):
    left_out = ["1.10", "0150", "1_0", "1:30", "NULL", "2020-01-01"]
    Path("config.yaml").write_text(text(f"exclude: [{', '.join(left_out)}], classes: [yes, no], test_fraction: .2"))
    command("slidebag", "run", "results/tables/experiments.csv")
    kept, listed = (pd.read_csv(f"results/splits/{n}.csv", dtype=str, na_filter=False) for n in ("c", "c.excluded"))
    assert (kept.slide_id[:4].tolist(), listed.slide_id.tolist()) == (["1.1", "104", "10", "90"], left_out)
    assert pd.read_csv("results/tables/experiments.csv").positive_class[0] == "no"


def test_a_repeated_key_is_refused_by_both_commands(rows):
    Path("config.yaml").write_text(text("exclude: [10], exclude: [90]"))
    for subcommand in ("check", "run"):
        assert "line 2 repeats the key 'exclude'" in command("slidebag", subcommand, ok=False)


def test_anchors_nulls_and_encoder_arguments_keep_their_meaning(here):
    experiments = "experiments:\n  a: &a {gated: yes, seeds: 2, encoder_args: {x: 1e-5, y: 3, z: false, w: avg}}\n"
    Path("config.yaml").write_text(text("relabel: {no: null, NULL: 1}", experiments + "  b: {<<: *a, seeds: [010]}"))
    config = load_config(read_yaml(Path("config.yaml")))
    assert config.cohorts["c"].relabel == {"no": None, "NULL": "1"}
    arguments = {"x": 1e-5, "y": 3, "z": False, "w": "avg"}
    assert config.experiments["b"].stated == {"gated": True, "seeds": [10], "encoder_args": arguments}


def test_a_relabel_key_that_matches_nothing(rows):
    with pytest.raises(SlidebagError, match=r"relabel: no row .* 'yess'\. Did you mean 'yes'"):
        checked(text("relabel: {no: normal, yess: tumor}"))
    whole = checked(text("relabel: {no: normal, yes: tumor, itc: null}")).graph.cohort("c")
    assert list(whole.target.classes) == ["normal", "tumor"] and "No slide has the labels itc" in whole.notes[0]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"vary": {"dropout": [0.1, 0.5]}}, "`dropout` has no effect on mean; it belongs to clam_sb"),
        ({"set": {"landmarks": 8}}, "`landmarks` has no effect on mean"),
        ({"vary": {"aggregator": ["clam_sb", "abmil"], "dropout": [0.1, 0.5]}}, "abmil.*one run twice"),
        ({"vary": {"precision": ["fp32", "int8"]}}, "`precision` has no effect.*one run twice"),
        ({"set": {"aggregator": "dsmil"}, "vary": {"recipe": ["default", "vib"]}}, "`recipe` has no effect"),
        ({"vary": {name: list(range(1, 101)) for name in ("epochs", "lr", "width", "patience")}}, "10,000 cells"),
    ],
    ids=range(6),
)
def test_a_table_setting_that_cannot_have_its_effect(rows, table, message):
    with pytest.raises(SlidebagError, match=message):
        checked(bag_config({"rows": ["base"]} | table))


def test_an_experiments_setting_needs_some_aggregator_that_has_it(rows):
    config = bag_config()
    config["experiments"]["base"]["landmarks"] = 8
    with pytest.raises(SlidebagError, match=r"experiments\.base: `landmarks` has no effect on mean"):
        checked(config)
    config["tables"]["main"] |= {"vary": {"aggregator": ["mean", "transmil", "dtfd"]}, "set": {"pseudo_bags": 2}}
    chosen = [job.task.runs[0].aggregator.options for job in checked(config).graph.jobs.values() if job.step == "train"]
    assert [(each.get("landmarks"), each.get("pseudo_bags")) for each in chosen] == [(None, None), (8, None), (None, 2)]


def test_the_papers_config_says_how_to_get_its_data(here):
    output = command("slidebag", "check", ROOT / "config/paper.yaml", ok=False)
    assert "slidebag fetch camelyon16 --to data/camelyon16" in output
    assert "Correct its path" not in output
