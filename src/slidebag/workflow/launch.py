"""Starting Snakemake on the packaged workflow."""

import sys
from collections.abc import Sequence
from pathlib import Path

from slidebag.concurrency import allocated_cores
from slidebag.store.paths import workflow_root

CONFIG = Path("config.yaml")


def snakemake_command(arguments: Sequence[str]) -> list[str]:
    """With this folder's config.yaml and all cores, unless the arguments say otherwise."""

    def given(*options: str) -> bool:
        return any(argument.startswith(options) for argument in arguments)

    defaults = [f"--snakefile={workflow_root() / 'Snakefile'}"]
    if CONFIG.exists() and not given("--configfile"):
        defaults.append(f"--configfile={CONFIG.absolute()}")
    if not given("--cores", "-c", "--jobs", "-j", "--workflow-profile", "--profile", "--executor", "-e"):
        defaults.append(f"--cores={allocated_cores()}")
    return [sys.executable, "-m", "snakemake", *defaults, *arguments]
