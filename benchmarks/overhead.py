"""The workflow's overhead: a config's targets through Snakemake, against the same jobs in one process.

Both start from nothing and run at the same time, each held to a core of its own. Give the config absolute paths.
"""

import argparse
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from timing import process

IN_ONE_PROCESS = f"""
import sys
sys.path.append({str(Path(__file__).absolute().parents[1] / "tests")!r})
import helpers, slidebag.startup, slidebag.plan.yaml_files as config
slidebag.startup.collect_garbage_rarely()
helpers.build(config.read_yaml(config.Path(sys.argv[1])))
"""


def timed(command, core):
    with tempfile.TemporaryDirectory() as folder:
        taken = process("taskset", "--cpu-list", core, *command, cwd=folder)[0]
        return taken, {path.name: path.read_text() for path in Path(folder).glob("results/tables/*.csv")}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path)
    config = parser.parse_args().config.absolute()
    commands = [
        (sys.executable, "-m", "slidebag", "run", f"--configfile={config}"),
        (sys.executable, "-c", IN_ONE_PROCESS, config),
    ]
    with ThreadPoolExecutor() as pool:
        (workflow, tables), (alone, expected) = pool.map(timed, commands, sorted(os.sched_getaffinity(0)))
    assert tables and tables == expected, "the tables differ"
    print(f"{workflow:.0f} s against {alone:.0f} s: {1 - alone / workflow:.1%} of the wall time is overhead.")
