import os
import sys
from pathlib import Path

from slidebag.plan.paths import workflow_root

CONFIG = Path("config.yaml")


def run_workflow(arguments: list[str]) -> None:
    """Become Snakemake on the packaged workflow, with this folder's config.yaml and all cores unless told otherwise."""

    def given(*options: str) -> bool:
        return any(argument.startswith(options) for argument in arguments)

    defaults = [f"--snakefile={workflow_root() / 'Snakefile'}"]
    if CONFIG.exists() and not given("--configfile"):
        defaults.append(f"--configfile={CONFIG.absolute()}")
    if not given("--cores", "-c", "--jobs", "-j", "--workflow-profile", "--profile", "--executor", "-e"):
        from slidebag.concurrency import allocated_cores

        defaults.append(f"--cores={allocated_cores()}")
    os.execv(sys.executable, [sys.executable, "-m", "snakemake", *defaults, *arguments])
