"""The benchmarks from slides to features: single encoders, several seeds of stage 3, and the cascade."""

import os
import re
import sys

import numpy as np
import pandas as pd
import plain
import timm
import torch
import yaml
from safetensors.torch import save_file
from timing import HERE, SLIDEBAG, process

from slidebag.features.hdf5 import read_about, read_features

WITHOUT_OPENVINO = sys.executable, "-c", "import sys, slidebag.cli; sys.modules['openvino'] = None; slidebag.cli.main()"
# Spares the plain loop its page faults, as any user could.
TUNED = os.environ | {"MALLOC_MMAP_THRESHOLD_": str(1 << 30), "MALLOC_TRIM_THRESHOLD_": str((1 << 31) - 1)}


def features(slides, folder, peers):
    """Slide to features on the CPU, as whole processes. Ratios are to the tuned loop, then the plain."""
    print("The limit in fp32:", process(sys.executable, HERE / "limits.py")[2], sep="\n")
    for encoder, (build, _) in plain.ENCODERS.items():
        build()  # so that neither side pays for the download
        variants = {
            "OpenVINO, mixed": (*SLIDEBAG, "encode"),
            "OpenVINO, fp32": (*SLIDEBAG, "encode", "--precision=fp32"),
            "torch, mixed": (*WITHOUT_OPENVINO, "encode"),
        }
        if encoder == "resnet50_trunc":
            variants["OpenVINO, int8"] = (*SLIDEBAG, "encode", "--precision=int8")
        for path in slides:
            files = {name: folder / encoder / name / f"{path.stem}.h5" for name in variants}
            ours = {
                name: process(*command, path, "--out", files[name].parent, "--encoder", encoder, "--cpu")
                for name, command in variants.items()
            }
            loop = sys.executable, HERE / "plain.py", encoder, path, files["torch, mixed"], folder / "plain.npy"
            (tuned, peak, _), (untuned, *_) = process(*loop, env=TUNED), process(*loop)
            expected = torch.from_numpy(np.load(folder / "plain.npy"))
            print(
                f"{encoder}, {path.name}, {len(expected):,} tiles: tuned {tuned:.1f} s, {peak:.2f} GB; "
                f"plain {untuned:.1f} s"
            )
            exact = torch.from_numpy(read_features(files["OpenVINO, fp32"]))
            for name, (taken, peak, _) in ours.items():
                found = torch.from_numpy(read_features(files[name]))
                print(
                    f"    {name} ({read_about(files[name])['precision']}): {taken:.1f} s, {tuned / taken:.2f}x, "
                    f"{untuned / taken:.2f}x, {peak:.2f} GB; least cosine to the loop "
                    f"{torch.cosine_similarity(expected, found).min():.5f}, to fp32 "
                    f"{torch.cosine_similarity(exact, found).min():.5f}",
                    flush=True,
                )
            if peers and path == slides[0] and encoder == "resnet50_trunc":
                taken, peak, output = process(peers, HERE / "peers.py", "features", path)
                count = int(output.split()[-1])
                ratios = (f"{name} {taken / count * len(expected) / each[0]:.2f}x" for name, each in ours.items())
                print(f"    lazyslide: {count:,} tiles in {taken:.1f} s, {peak:.2f} GB; by tile, {', '.join(ratios)}")


def throughput(slides, folder, peers):
    """Slide to features on a GPU, in tiles a second, against the plain loop in fp16 with a loader on every core."""
    on_gpu = torch.cuda.is_available()
    print(process(sys.executable, HERE / "throughput.py", *slides, env=TUNED)[2] if on_gpu else "There is no GPU.")


def trained(project, experiments, models, slide):
    """Models from a few synthetic slides, each with a table that tests it on `slide`."""
    project.mkdir(exist_ok=True)
    config = {
        "cohorts": {"drawn": {"synthetic": {"slides": 8}}, "new": {"samples": "new.csv"}},
        "experiments": experiments,
        "test_sets": {"new": {"cohort": "new"}},
        "tables": {name: {"rows": [name], "test_sets": ["new"]} for name in models},
    }
    (project / "config.yaml").write_text(yaml.safe_dump(config))
    (project / "new.csv").write_text(f'path,label,patient_id\n"{slide.absolute()}",tumor,new')
    process(*SLIDEBAG, "run", *(f"results/models/{name}" for name in models), cwd=project)
    return project


def stage_3(slides, folder, peers):
    """Five seeds of a tuned resnet50_trunc in one pass, against five times one seed."""
    first = {"cohort": "drawn", "encoder": "resnet50_trunc", "method": "vib", "top_k": 2, "epochs": 1}
    experiments = {
        "stage1": first,
        "stage2": {"from": "stage1", "method": "finetune", "epochs": 1},
        "one": {"from": "stage2", "method": "retrain", "seeds": [5]},
        "five": {"from": "one", "seeds": 5},
    }
    project = trained(folder / "stage_3", experiments, ["one", "five"], slides[-1])
    in_python = (
        "import sys, time, slidebag; model = slidebag.load_model(sys.argv[1]); start = time.perf_counter(); "
        "model.predict(sys.argv[2]); print(time.perf_counter() - start)"
    )
    times = {"predict": [], "its model, once loaded": [], "workflow": [], "its encoding job, once started": []}
    for name in ("one", "five"):
        model, slide = f"results/models/{name}", slides[-1].absolute()
        taken = [
            process(*SLIDEBAG, "predict", model, slide, "--out", name, cwd=project)[0],
            float(process(sys.executable, "-c", in_python, model, slide, cwd=project)[2].split()[-1]),
            process(*SLIDEBAG, "run", f"results/tables/{name}.csv", cwd=project)[0],
        ]
        log = max(project.glob("results/logs/encode/new-*.log"), key=lambda path: path.stat().st_mtime)
        taken.append(float(re.findall(r"finished in (\S+)", log.read_text())[-1]))
        for each, seconds in zip(times.values(), taken, strict=True):
            each.append(seconds)
    for interface, (one, five) in times.items():
        print(f"{interface}: {five:.1f} s against 5 x {one:.1f} s, {five / (5 * one):.2f}")


def cascade(slides, folder, peers):
    """`slidebag predict` with a ViT-L of random weights: on every tile, and on the 64 that resnet18 chooses."""
    (project := folder / "cascade").mkdir()
    network = timm.create_model("vit_large_patch16_224", init_values=1e-5, num_classes=0)
    save_file(network.state_dict(), project / "random.safetensors")
    common = {"cohort": "drawn", "seeds": 1, "epochs": 1}
    experiments = {
        "cheap": common | {"encoder": "resnet18", "method": "vib", "top_k": 64},
        "whole": common | {"encoder": "uni", "weights": "random.safetensors"},
        "chosen": {"from": "whole", "selector": "cheap"},
    }
    trained(project, experiments, ["whole", "chosen"], slides[-1])
    (chosen, peak, _), (whole, other_peak, _) = (
        process(*SLIDEBAG, "predict", f"results/models/{name}", slides[-1].absolute(), "--out", name, cwd=project)
        for name in ("chosen", "whole")
    )
    tiles = pd.read_csv(project / "whole/predictions.csv").tiles[0]
    print(
        f"{tiles:,} tiles: {chosen:.1f} s and {peak:.2f} GB against "
        f"{whole:.1f} s and {other_peak:.2f} GB, {whole / chosen:.1f}x"
    )
