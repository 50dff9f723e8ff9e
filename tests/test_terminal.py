"""What `slidebag run` takes and shows, and the warm workers behind it."""

import os
import pty
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

import pandas as pd
import psutil
import pytest
import yaml
from helpers import ENVIRONMENT, bag_config, command, write_bags, write_sheet

from slidebag.concurrency import allocated_cores
from slidebag.files import write_json
from slidebag.position import at, counted, levels, share_done
from slidebag.store.paths import PROGRESS
from slidebag.workflow.board import Board
from slidebag.workflow.launch import snakemake_command
from slidebag.workflow.status import SCHEDULE, Due, Schedule, Status


def test_help_fits_a_screen_and_the_version_shows():
    assert len(command("slidebag", "run", "--help").splitlines()) < 24
    assert command("slidebag", "--version") == f"slidebag {version('slidebag')}\n"


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("--cores 8 --resources gpu=1 all", "all --cores 8 --resources gpu=1"),
        ("--resources gpu=1 mem_mb=9 a.csv b.csv -c1", "a.csv b.csv --resources gpu=1 mem_mb=9 -c1"),
        ("-c1 --configfile a.yaml other results/report.html", "results/report.html -c1 --configfile a.yaml other"),
        ("-c1 --forcerun train predict", "-c1 --forcerun train predict"),
    ],
)
def test_no_option_swallows_a_target(here, typed, meant):
    assert [each for each in snakemake_command(typed.split())[3:] if "--snakefile" not in each] == meant.split()


def test_nested_loops_give_the_share_done():
    shares = []
    for _ in counted("run", "ab"):
        for epoch in range(2):
            with at("epoch", epoch, 2):
                shares.append(share_done(levels))
    assert (shares, levels) == ([0, 0.25, 0.5, 0.75], [])


def test_the_time_left_follows_each_steps_own_pace(here, monkeypatch):
    """Two jobs run at a time. Encoding takes 1 s for each estimated one, and training 4."""
    clock = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    jobs = {f"encode-{n}": Due("encode", "Encoding", 100, []) for n in range(2)}
    jobs |= {f"train-{n}": Due("train", "Training", 50, ["fold 0, seed 0", "fold 1, seed 0"]) for n in range(3)}
    write_json(SCHEDULE, asdict(Schedule(jobs, [], [])))
    board = Board(here)
    for clock[0] in range(51):
        write_json(PROGRESS / "encode-0.json", vars(Status([("slide", clock[0], 100)], False)))
        write_json(PROGRESS / "train-0.json", vars(Status([("run", 0, 2), ("epoch", clock[0], 100)], False)))
        board.look()
    assert board.seconds_left() == pytest.approx((150 + 550) / 2)
    assert board.doing("train-0") == "Training: fold 0, seed 0, epoch 51/100"
    clock[0] += 500
    board.look()
    assert (board.running, board.failed) == ({}, {"encode-0", "train-0"})


def project(epochs):
    write_sheet("samples.csv", write_bags(40, signal=6))
    config = bag_config(folds=2) | {"targets": ["main", "report"]}
    config["experiments"]["base"] |= {"epochs": epochs, "seeds": 1}
    Path("config.yaml").write_text(yaml.safe_dump(config))


def test_a_terminal_sees_the_fold_and_epoch_and_then_the_table(here):
    project(epochs=150)
    screen, terminal = pty.openpty()
    arguments, shown = ["slidebag", "run", "--cores", "64", "--resources", "gpu=1", "all"], b""
    run = subprocess.Popen(arguments, stdout=terminal, stderr=terminal, env=ENVIRONMENT | {"TERM": "xterm"})
    os.close(terminal)
    with suppress(OSError), os.fdopen(screen, "rb", 0) as output:
        while part := output.read(4096):
            shown += part
    text, log = re.sub(r"\x1b\[[\d;?]*\w", "", shown.decode()), Path("results/logs/snakemake.log").read_text()
    assert run.wait() == 0
    assert re.search(r"Training mean: fold [01], seed 0, epoch \d+/150", text)
    assert re.search(rf"base +{pd.read_csv('results/tables/main.csv').auc[0]:.3f}", text)
    assert text.rstrip().endswith("Report: results/report.html")
    assert not re.search("[0-9a-f]{16}|jobid", text)
    assert f"Provided cores: {min(64, allocated_cores())}" in log
    assert not PROGRESS.exists()
    (usage,) = Path("results/benchmarks/train").iterdir()
    assert pd.read_csv(usage, sep="\t").max_rss[0] > 100  # torch alone takes that


@pytest.mark.parametrize("victim", ["worker", "script"])
def test_a_killed_job_is_told_of_and_leaves_no_process(here, victim):
    project(epochs=100_000)
    run = psutil.Popen([sys.executable, "-m", "slidebag", "run"], stderr=subprocess.PIPE, text=True)
    while not any("epoch" in log.read_text() for log in Path("results/logs/train").glob("*.log")):
        assert run.poll() is None
        time.sleep(0.1)
    family = run.children(recursive=True)
    mark = {"worker": "slidebag.workflow.workers", "script": ".train.py"}[victim]
    [each for each in family if mark in " ".join(each.cmdline())][-1].send_signal(signal.SIGKILL)
    told = run.communicate(timeout=60)[1]
    assert run.returncode == 1
    assert {"worker": "was killed, perhaps for want of memory", "script": "snakemake.log says why"}[victim] in told
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in psutil.wait_procs(family, 2)[1])
