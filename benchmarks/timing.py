"""Timing and peak memory."""

import json
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).parent
SLIDEBAG = sys.executable, "-m", "slidebag"

# A child's peak memory starts at its parent's, so a small process stands between the two.
MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call(sys.argv[1:])
print("", time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, end="")
sys.exit(status)
"""


def seconds(work, repeats=3, clock=time.perf_counter):
    """The best of a few."""
    times = []
    for _ in range(repeats):
        start = clock()
        work()
        times.append(clock() - start)
    return min(times)


def process(*command, **options):
    """A command's wall time, peak memory in GB, and output."""
    arguments = [sys.executable, "-c", MEASURE, *map(str, command)]
    done = subprocess.run(arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    assert done.returncode == 0, done.stdout
    output, taken, kilobytes = done.stdout.rsplit(" ", 2)
    return float(taken), int(kilobytes) * 1024 / 1e9, output


def answer(*command):
    """The JSON on the last line that a command prints."""
    return json.loads(process(*command)[2].splitlines()[-1])


def processor():
    lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    told = {key.strip(): value.strip() for key, _, value in lines}
    flags = [
        flag
        for flag in ("avx2", "avx512f", "avx512_vnni", "avx512_bf16", "amx_bf16")
        if flag in told.get("flags", "").split()
    ]
    return f"{told.get('model name')}, family {told.get('cpu family')}, model {told.get('model')}: {', '.join(flags)}"
