"""Kill the workflow with SIGKILL at seeded random moments, and check that it resumes to the same table.

Each kill comes a random time into a job of a chosen rule. After each, nothing that was finished may be written again.
"""

import argparse
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import timm
import torch
import yaml
from safetensors.torch import save_file

TABLE = Path("results/tables/stages.csv")
RUN = [sys.executable, "-m", "slidebag", "run", str(TABLE)]
# For each rule: the files that its work writes, and how many of them to let it write, at most, before the kill.
WORK = {
    "encode": ("features/test_resnet-????????????????/*.h5", 8),
    "train": ("runs/*vib*.safetensors", 1),
    "finetune": ("runs/*.partial/epoch.pt", 1),
}


def write_project(folder):
    folder.mkdir()
    torch.manual_seed(0)
    save_file(timm.create_model("test_resnet", zero_init_last=False).state_dict(), folder / "random.safetensors")
    experiments = {
        "stage1": {
            "encoder": "test_resnet",
            "normalization": "own",
            "weights": "random.safetensors",
            "method": "vib",
            "top_k": 4,
        }
        | {"seeds": 2, "epochs": 12, "width": 64},
        "stage2": {"from": "stage1", "method": "finetune", "epochs": 4, "backbone_lr": 1e-3},
    }
    cohort = {"synthetic": {"slides": 24}, "tiles": {"mpp": 1, "size": 64}}
    config = {
        "cohorts": {"drawn": cohort},
        "experiments": experiments,
        "tables": {"stages": {"rows": list(experiments)}},
    }
    (folder / "config.yaml").write_text(yaml.safe_dump(config))


def finished_work(folder):
    store = folder / "results/store"
    files = [*store.glob("features/*/[!.]*.h5"), *store.glob("runs/[!.]*.safetensors")]
    return {path: path.stat().st_mtime_ns for path in files}


def kill_during(folder, rule, rng):
    pattern, most = WORK[rule]

    def written():
        return sum(not path.name.startswith(".") for path in (folder / "results/store").glob(pattern))

    goal = written() + rng.randint(1, most) if rule != "finetune" else 1
    process = subprocess.Popen(
        RUN, cwd=folder, start_new_session=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    while written() < goal:
        assert process.poll() is None, f"the workflow ended before it could be killed during {rule}"
        time.sleep(0.005)
    time.sleep(rng.uniform(0, 0.03 if rule == "encode" else 0.2))
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def complete(folder):
    subprocess.run(RUN, cwd=folder, check=True, capture_output=True)
    return [(folder / path).read_text() for path in (TABLE, "results/predictions/stages.csv")]


def main(kills):
    rng = random.Random(0)
    with tempfile.TemporaryDirectory() as root:
        folder = Path(root, "project")
        write_project(folder)
        expected = complete(folder)
        for first in range(0, kills, len(WORK)):
            for name in ("store/features", "store/runs", "store/predictions", "tables"):
                shutil.rmtree(folder / "results" / name)
            done = {}
            for rule in list(WORK)[: kills - first]:
                kill_during(folder, rule, rng)
                done = finished_work(folder) | done
            assert complete(folder) == expected, "the table differs"
            assert done.items() <= finished_work(folder).items(), "finished work was redone"
    print(f"{kills} kills: the table is identical, and no finished slide or run was redone.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=21)
    main(parser.parse_args().kills)
