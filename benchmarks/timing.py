"""Timing and peak memory."""

import json
import os
import subprocess
import time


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
    start = time.perf_counter()
    child = subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )
    output = child.stdout.read()
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, output
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9, output


def answer(*command):
    """The JSON on the last line that a command prints."""
    return json.loads(process(*command)[2].splitlines()[-1])
