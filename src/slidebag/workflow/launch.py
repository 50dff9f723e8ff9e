"""Starting Snakemake on the packaged workflow."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path

from slidebag.concurrency import allocated_cores
from slidebag.store.paths import workflow_root

CONFIG = Path("config.yaml")
# Options that take lists, with what marks an item of theirs.
PAIRS = "--resources", "--res", "--config", "-C", "--default-resources", "--set-resources", "--set-threads"
LIST_ITEMS = dict.fromkeys(PAIRS, re.compile("="))
LIST_ITEMS |= dict.fromkeys(["--configfile", "--configfiles"], re.compile(r"^(?!all$|results/)"))


def snakemake_command(arguments: Sequence[str]) -> list[str]:
    """With this folder's config.yaml and all cores, unless the arguments say otherwise."""

    def given(*options: str) -> bool:
        return any(argument.startswith(options) for argument in arguments)

    defaults = [f"--snakefile={workflow_root() / 'Snakefile'}"]
    if CONFIG.exists() and not given("--configfile"):
        defaults.append(f"--configfile={CONFIG.absolute()}")
    if not given("--cores", "-c", "--jobs", "-j", "--workflow-profile", "--profile", "--executor", "-e"):
        defaults.append(f"--cores={allocated_cores()}")
    return [sys.executable, "-m", "snakemake", *_targets_first(arguments, defaults)]


def _targets_first(arguments: Sequence[str], defaults: list[str]) -> list[str]:
    """Snakemake's options that take lists would swallow a target that follows them, as in `--resources gpu=1 all`."""
    targets: list[str] = []
    others: list[str] = []
    belongs = None
    for argument in arguments:
        if argument.startswith("-"):
            belongs = LIST_ITEMS.get(argument)
        is_target = belongs and not argument.startswith("-") and not belongs.search(argument)
        (targets if is_target else others).append(argument)
    return [*targets, *defaults, *others]
