"""Write a sheet for each kidney cancer, and print ridge Cox's C-index on the folds that slidebag has drawn so far.

Run it in the folder with labels.csv, clinical.csv and pt_files/, before and after benchmarks/configs/survival.yaml.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.util import Surv

PENALTIES = (30, 100, 300, 1000, 3000)


def ridge_cox(split):
    """On each patient's mean feature, standardised. Each fold's validation patients choose the penalty."""
    by_patient = split.groupby("patient_id")
    bags = [torch.cat([torch.load(f"pt_files/{name}.pt") for name in own.slide_id]) for _, own in by_patient]
    means, patients = np.stack([bag.float().mean(0).numpy() for bag in bags]), by_patient.first()
    truth = Surv.from_arrays(~patients.label.str.endswith("+"), patients.label.str.rstrip("+").astype(float))
    found = []
    for fold in patients.filter(like="fold_"):
        train, val, test = ((patients[fold] == part).to_numpy() for part in ("train", "val", "test"))
        scaled = (means - means[train].mean(0)) / means[train].std(0)
        models = [CoxPHSurvivalAnalysis(alpha).fit(scaled[train], truth[train]) for alpha in PENALTIES]
        found.append(
            max(models, key=lambda model: model.score(scaled[val], truth[val])).score(scaled[test], truth[test])
        )
    return np.mean(found)


if __name__ == "__main__":
    for label, rows in pd.read_csv("labels.csv", dtype=str).groupby("label"):
        rows.to_csv(f"labels_{label}.csv", index=False)
    for path in sorted(Path("results/splits").glob("survival*.csv")):
        print(f"{path.stem}: {ridge_cox(pd.read_csv(path, dtype=str)):.3f}")
