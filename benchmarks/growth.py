"""Each rule, command and Python call at one size and at ten times that: the time and peak memory of both.

The inputs are synthetic and the encoder is tiny, so that what remains is slidebag's own work.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import timm
import yaml
from inputs import synthetic_slides
from safetensors.torch import save_file
from timing import SLIDEBAG, process

from slidebag.aggregators.base import AGGREGATORS

QUICK = {"seeds": 2, "epochs": 1}
TINY = {"encoder": "test_resnet", "weights": "tiny.safetensors", "normalization": "own"}
PREDICT_EACH = """
import sys, slidebag
model = slidebag.load_model(sys.argv[1])
for path in sys.argv[2:]:
    model.predict(path)
"""


def built(project, config):
    """The whole run, and each rule's CPU-seconds over its jobs with the largest peak of any."""
    (project / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    save_file(timm.create_model("test_resnet", zero_init_last=False).state_dict(), project / TINY["weights"])
    found = commands(project, check=["check"], run=["run"])
    for rule in sorted(project.glob("results/benchmarks/*")):
        jobs = pd.concat(pd.read_csv(path, sep="\t") for path in rule.iterdir())
        found[f"rule {rule.name}"] = jobs.cpu_time.sum(), jobs.max_rss.max() / 1e3
    return found | commands(project, **{"run again": ["run"]})


def commands(project, **named):
    return {name: process(*SLIDEBAG, *arguments, cwd=project)[:2] for name, arguments in named.items()}


def in_python(project, model, paths):
    return {"model.predict": process(sys.executable, "-c", PREDICT_EACH, model, *paths, cwd=project)[:2]}


def patients(project, times):
    """300 and 3,000 patients' imported features: every kind of target, folds by centre, calibration, IBMIL, ReMix."""
    rng, rows = np.random.default_rng(0), []
    (project / "bags").mkdir()
    for number in range(300 * times):
        level = rng.normal()
        patient = {"patient_id": f"p{number}", "center": f"c{number % 12}", "age": round(60 + 10 * level)}
        patient |= {"label": "tumor" if level > 0 else "normal", "days": 1 + round(rng.exponential(900 / 2**level))}
        patient["died"] = rng.integers(2)
        for slide in range(1 + (number % 3 == 0)):
            rows.append({"slide_id": f"s{number}_{slide}"} | patient)
            with h5py.File(project / "bags" / f"s{number}_{slide}.h5", "w") as file:
                file["features"] = (rng.normal(size=(50, 64)) + level / 10).astype("f4")
    pd.DataFrame(rows).to_csv(project / "samples.csv", index=False)
    cohorts = {
        "classes": {
            "samples": "samples.csv",
            "features": "bags",
            "unit": "patient",
            "group_folds": "center",
            "folds": 2,
        },
        "survival": {"from": "classes", "target": {"kind": "survival", "time": "days", "event": "died"}},
        "age": {"from": "classes", "target": {"kind": "regression", "column": "age"}},
    }
    experiments = {name: {"cohort": name, "aggregator": "abmil"} | QUICK for name in cohorts}
    experiments["classes"] |= {"calibrate": True, "decision": {"sensitivity": 0.9}}
    experiments |= {method: {"from": "classes", "method": method, "epochs": 1} for method in ("ibmil", "remix")}
    predict = ["predict", "results/models/survival", "bags", "--patients", "samples.csv", "--out", "out"]
    found = built(project, {"cohorts": cohorts, "experiments": experiments}) | commands(project, predict=predict)
    return found | in_python(project, "results/models/classes", [f"bags/{row['slide_id']}.h5" for row in rows])


def slides(project, times):
    """30 and 300 small slides: fine-tuning on tiles through adapters, a cascade, CAGAN, pictures and export."""
    experiments = {
        "frozen": TINY | QUICK | {"seeds": 1},
        "tiles": {"from": "frozen", "method": "tile_finetune", "top_k": 16, "lora_rank": 2},
        "retrained": {"from": "tiles", "method": "retrain"},
        "gate": {"from": "frozen", "method": "vib", "top_k": 8},
        "stable": {"from": "gate", "method": "stable_finetune", "epochs": 1},
        "cascade": {"from": "frozen", "selector": "gate"},
        "cagan": {"from": "frozen", "stain": "cagan", "stain_width": 2, "stain_steps": 4, "stain_content": 0},
    }
    cohort = {"synthetic": {"slides": 30 * times}, "tiles": {"mpp": 1.0, "size": 64}}
    found = built(project, {"cohorts": {"drawn": cohort}, "experiments": experiments})
    paths = sorted(project.glob("results/store/synthetic/*/*.tif"))
    tiny = [f"--{name}={value}" for name, value in TINY.items()]
    found |= commands(
        project,
        encode=["encode", *paths, "--out", "features", "--mpp=1", "--size=64", *tiny],
        predict=["predict", "results/models/retrained", *paths, "--out", "out"],
        export=["export", "frozen", "--format", "stamp", "--out", "stamp"],
    )
    return found | in_python(project, "results/models/retrained", paths)


def tiles(project, times):
    """One slide of 4,900 and of 44,000 tiles: every aggregator's evidence, and the pictures."""
    slide = synthetic_slides(project, round(times**0.5))[0]
    experiments = {name: TINY | QUICK | {"aggregator": name} for name in AGGREGATORS}
    cohort = {"synthetic": {"slides": 12}, "tiles": {"mpp": 1.0, "size": 48}}
    built(project, {"cohorts": {"drawn": cohort}, "experiments": experiments, "targets": list(experiments)})
    tiny, features = [f"--{name}={value}" for name, value in TINY.items()], f"features/{slide.stem}.h5"
    return commands(
        project,
        encode=["encode", slide, "--out", "features", "--mpp=1", "--size=48", *tiny],
        **{f"predict, {name}": ["predict", f"results/models/{name}", features, "--out", name] for name in AGGREGATORS},
        pictures=["predict", "results/models/mean", features, "--slides", slide, "--out", "pictures"],
    )


SIZES = {each.__name__: each for each in (patients, slides, tiles)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SIZES, default=list(SIZES))
    for chosen in parser.parse_args().only:
        print(f"\n{chosen}: {SIZES[chosen].__doc__}", flush=True)
        with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
            small, large = SIZES[chosen](Path(first), 1), SIZES[chosen](Path(second), 10)
        for name, (taken, peak) in small.items():
            longer, higher = large[name]
            print(f"{name}: {taken:.1f} s, {peak:.2f} GB; {longer:.1f} s, {higher:.2f} GB; {longer / taken:.1f}x")
