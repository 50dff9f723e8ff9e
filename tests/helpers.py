"""Making slides, sheets and projects, and running the workflow on them."""

import contextlib
import csv
import json
import os
import re
import runpy
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import h5py
import numpy as np
import tifffile
import yaml
from PIL import Image
from snakemake.cli import args_to_api, parse_args
from snakemake.exceptions import WorkflowError
from snakemake.script import PythonScript

from slidebag.config.experiments import Stage
from slidebag.config.schema import load_config
from slidebag.config.yaml_files import read_yaml
from slidebag.errors import raise_all
from slidebag.graph.plan import Plan
from slidebag.methods.base import METHODS
from slidebag.models.assembly import build_network
from slidebag.targets.classification import Classification
from slidebag.workflow import rules
from slidebag.workflow.launch import snakemake_command

ROOT = Path(__file__).parents[1]
ENVIRONMENT = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
SMALL_ENCODER = "--encoder=test_resnet", "--normalization=own"
PINK, GLASS = (205, 120, 170), (243, 243, 243)


def tissue_image(height, width, seed=0):
    """Smooth pink texture in which any shift of a pixel or more shows."""
    noise = np.random.default_rng(seed).integers(-45, 45, (height // 8 + 1, width // 8 + 1, 1))
    small = np.clip(np.array(PINK) + noise, 0, 255).astype(np.uint8)
    return np.array(Image.fromarray(small).resize((width, height), Image.Resampling.BICUBIC))


def write_slide(path, image, mpp=0.5, factors=(1, 2, 4), tile=256, compression="jpeg", pad=False, **options):
    with tifffile.TiffWriter(path) as tiff:
        for factor in factors:
            level = np.asarray(Image.fromarray(image).reduce(factor))
            if pad:
                level = np.pad(level, [(0, -side % tile) for side in level.shape[:2]] + [(0, 0)], constant_values=255)
            scale = {"resolution": (1e4 / mpp / factor,) * 2, "resolutionunit": "CENTIMETER"} if mpp else {}
            settings = {"photometric": "rgb", "subfiletype": int(factor > 1), "metadata": None} | scale | options
            tiff.write(level, tile=(tile, tile), compression=compression, **settings)
    return path


def damage_tile(path, index, page=0):
    with tifffile.TiffFile(path) as tiff:
        offset, count = tiff.pages[page].dataoffsets[index], tiff.pages[page].databytecounts[index]
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(b"\0" * count)


def write_sheet(path, rows):
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def write_bags(count, folder="bags", signal=1.0, seed=0, shape=(6, 8)):
    """Imported features whose mean carries the label, and their rows for a sample sheet."""
    rng = np.random.default_rng(seed)
    Path(folder).mkdir(exist_ok=True)
    for number in range(count):
        with h5py.File(Path(folder, f"s{number:03}.h5"), "w") as file:
            file["features"] = (rng.normal(size=shape) + signal * (number % 2 - 0.5) / 3).astype("f4")
    return [{"slide_id": f"s{number:03}", "label": ("normal", "tumor")[number % 2]} for number in range(count)]


def bag_config(tables=None, **cohort):
    config = {
        "cohorts": {"own": {"samples": "samples.csv", "features": "bags"} | cohort},
        "experiments": {"base": {"cohort": "own", "aggregator": "mean", "seeds": 2, "epochs": 2, "lr": 0.02}},
    }
    return config | {"tables": {"main": tables or {"rows": ["base"]}}, "targets": ["main"]}


def checked(config):
    """The plan of a config, given as text or as data, that `slidebag check` accepts."""
    Path("config.yaml").write_text(config if isinstance(config, str) else yaml.safe_dump(config, sort_keys=False))
    cli("check")
    return planned(read_yaml(Path("config.yaml")))


def small_config(weights, **tables):
    """Every method, on the `drawn` slides and the `small_weights`."""
    encoder = {"encoder": "test_resnet", "weights": str(weights), "normalization": "own"}
    return {
        "cohorts": {"own": {"samples": "samples.csv", "tiles": {"mpp": 1.0, "size": 64}}},
        "experiments": {
            "baseline": encoder
            | {"cohort": "own", "seeds": 2, "epochs": 2, "width": 32, "attention_width": 16, "lr": 1e-3},
            "ibmil": {"from": "baseline", "method": "ibmil", "clusters": 2},
            "stage1": {"from": "baseline", "method": "vib", "top_k": 4},
            "stage2": {"from": "stage1", "method": "finetune", "epochs": 2, "backbone_lr": 1e-3},
            "stage3": {"from": "stage2", "method": "retrain"},
        },
        "tables": tables or {"main": {"rows": ["baseline"]}},
    }


def planned(config):
    plan = Plan(load_config(config))
    raise_all(plan.expand(plan.targets))
    return plan


def build(config):
    """`slidebag run all`, but with Snakemake and its scripts in this process, which saves each job its imports.

    It raises the first job's error, and returns the plan.
    """
    plan, errors = planned(config), []

    def execute_here(job, script, edit=False):
        try:
            with patch.object(sys, "path", list(sys.path)):
                runpy.run_path(script)
        except (SystemExit, Exception) as error:
            errors.append(error.__context__ if isinstance(error, SystemExit) else error)
            raise WorkflowError("the script failed") from None

    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        json.dump(config, file, default=str)
        file.flush()
        arguments = snakemake_command(["all", f"--configfile={file.name}", "--cores=1", "--resources=gpu=0", "--quiet"])
        parser, parsed = parse_args([*arguments[3:], "--scheduler=greedy"])
        with patch.object(PythonScript, "execute_script", execute_here), patch.object(rules, "warm_workers", ExitStack):
            succeeded = args_to_api(parsed, parser)
    if errors:
        raise errors[0]
    assert succeeded
    return plan


def built_in(folder, rows, config):
    """The folder, with this sheet and all that the config builds from it."""
    with contextlib.chdir(folder):
        write_sheet("samples.csv", rows)
        build(config)
    return folder


def stage(method="baseline", **settings):
    return Stage(METHODS[method], settings)


def network(chosen, features, classes=2):
    """Of a `stage`."""
    target = Classification.chosen_with(outputs=classes, loss=chosen.settings["loss"])
    return build_network(chosen.aggregator, features, target)


def stored(*kinds):
    """Each stored result with the time it was written, to tell exactly what a run has redone."""
    kinds = kinds or ("tiles", "features", "runs", "dictionaries", "predictions")
    files = [path for kind in kinds for path in Path("results/store", kind).rglob("[!.]*.*") if path.is_file()]
    return {path: path.stat().st_mtime_ns for path in files}


def redone(before):
    counts = {}
    for path, written in stored().items():
        if before.get(path) != written:
            counts[path.parts[2]] = counts.get(path.parts[2], 0) + 1
    return counts


def command(*arguments, ok=True, **options):
    result = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, env=ENVIRONMENT, **options)
    output = result.stdout + result.stderr
    assert (result.returncode == 0) == ok, output
    assert "Traceback" not in output and "nanobind" not in output, output
    return output


def snakemake(config, *arguments, ok=True):
    """What `slidebag run` shows, and then the rest of Snakemake's log."""
    Path("config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    (log := Path("results/logs/snakemake.log")).unlink(missing_ok=True)
    output = command("slidebag", "run", *arguments, ok=ok)
    logged = log.read_text().splitlines(keepends=True) if log.exists() else []
    assert "Traceback" not in "".join(logged)
    return output + "".join(line for line in logged if not line.startswith(("Error: ", "Note: ")))


def cli(*arguments):
    """A subcommand, in this process."""
    from slidebag.cli import app

    app([str(argument) for argument in arguments], standalone_mode=False)


def documented(page, language="python"):
    """The code blocks of a page under docs/."""
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
