"""On real lymph-node tiles and real TCGA bags, models learn."""

import sys
import zipfile

import pandas as pd
from helpers import build, command


def test_a_reduced_lymph_node_cohort_from_slides_to_table(data, here):
    command(sys.executable, data.parent / "tools" / "make_cohort.py", "cohort", "nodes", "--scale", 0.15)
    cohort = {"samples": "nodes/samples.csv", "tiles": {"mpp": 0.972, "size": 96}}
    baseline = {"encoder": "resnet18", "aggregator": "clam_sb", "seeds": 3, "epochs": 30}
    build({"cohorts": {"nodes": cohort}, "experiments": {"baseline": baseline}, "targets": ["experiments"]})
    row = pd.read_csv("results/tables/experiments.csv").iloc[0]
    assert (row.n, row.runs) == (15, 3)
    assert row.auc > 0.6  # 18 training slides; docs/results.md has the whole cohort's figure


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
