"""The software that made a result."""

import json
import platform
import shutil
import subprocess
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from slidebag.store.paths import workflow_root

PACKAGES = ("slidebag", "snakemake", "torch", "timm", "numpy", "scikit-learn", "openslide-python", "simplejpeg")


def provenance() -> dict[str, str]:
    origin = json.loads(metadata.distribution("slidebag").read_text("direct_url.json") or "{}")
    checkout = workflow_root() if (workflow_root() / ".git").exists() else None
    own = origin.get("vcs_info", {}).get("commit_id") or (checkout and _commit(checkout))
    commits = {
        "slidebag commit": own or "not recorded in this install",
        "project commit": _commit(Path.cwd()) or "not in git",
    }
    names = [*PACKAGES, *filter(find_spec, ["openvino"])]
    return {"Python": platform.python_version()} | {name: metadata.version(name) for name in names} | commits


def _commit(folder: Path) -> str:
    if not shutil.which("git"):
        return ""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False).stdout.strip()
