"""Where results go, relative to the working directory."""

from pathlib import Path

RESULTS = Path("results")
TABLES = RESULTS / "tables"
PREDICTIONS = RESULTS / "predictions"
VALIDATION = RESULTS / "validation"
ENSEMBLES = RESULTS / "ensembles"
FIGURES = RESULTS / "figures"
SPLITS = RESULTS / "splits"
MASKS = RESULTS / "masks"
MODELS = RESULTS / "models"
REPORT = RESULTS / "report.html"
LOGS = RESULTS / "logs"
ERRORS = LOGS / "errors"
PROGRESS = LOGS / "progress"  # exists while `slidebag run` watches
BENCHMARKS = RESULTS / "benchmarks"

STORE = RESULTS / "store"  # results named by their spec's key
RECEIPTS = STORE / "receipts"  # one per finished job: all that Snakemake sees of the store
MANIFESTS = STORE / "manifests"  # lists of bags, and the tasks of named outputs, called by their content
STAMPS = STORE / "orders"  # one for each named output; `prune` finds those of format 1 here too
LOCATIONS = STORE / "locations.json"  # fingerprint -> where that file lies today
FORCED = STORE / "forced.json"  # the files that this run of the workflow must replace
RUNNING = STORE / "running.lock"
FINGERPRINTS = STORE / "fingerprints.json"


def receipt_path(step: str, name: str) -> Path:
    """The folder lets Snakemake find the rule at once, and the prefix gives that rule its `step` wildcard."""
    return RECEIPTS / step / f"{step}-{name}.json"


def manifest_path(key: str) -> Path:
    return MANIFESTS / f"{key}.json"


def predictions_path(table: str) -> Path:
    return PREDICTIONS / f"{table}.csv"


def validation_path(table: str) -> Path:
    return VALIDATION / f"{table}.csv"


def centers_path(table: str) -> Path:
    return RESULTS / "centers" / f"{table}.csv"


def classes_path(table: str) -> Path:
    return RESULTS / "classes" / f"{table}.csv"


def ensembles_path(table: str) -> Path:
    return ENSEMBLES / f"{table}.csv"


def sections_path(table: str) -> Path:
    return STORE / "sections" / f"{table}.json"


def workflow_root() -> Path:
    """The folder with the Snakefile and its configs: inside the wheel, or the checkout of an editable install."""
    package = Path(__file__).parents[1]
    return package / "packaged" if (package / "packaged").is_dir() else package.parents[1]
