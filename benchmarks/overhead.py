"""The workflow's overhead: the wall time of a config's targets on one core, against the work that its jobs log.

It starts from nothing, so give the config absolute paths. A job's work leaves out starting Python and importing torch.
"""

import argparse
import os
import re
import sys
import tempfile
from pathlib import Path

from timing import process

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path)
    command = sys.executable, "-m", "slidebag", "run", f"--configfile={parser.parse_args().config.absolute()}"
    with tempfile.TemporaryDirectory() as folder:
        wall = process("taskset", "--cpu-list", max(os.sched_getaffinity(0)), *command, cwd=folder)[0]
        logs = "".join(path.read_text() for path in Path(folder).glob("results/logs/*/*.log"))
    work = sum(map(float, re.findall(r"finished in ([\d.]+) s", logs)))
    print(f"{wall:.0f} s for {work:.0f} s of work: {1 - work / wall:.1%} of the wall time is overhead.")
