"""Where results go, relative to the working directory."""

from pathlib import Path

RESULTS = Path("results")
TABLES = RESULTS / "tables"
FIGURES = RESULTS / "figures"
PREDICTIONS = RESULTS / "predictions"
SPLITS = RESULTS / "splits"
MASKS = RESULTS / "masks"
MODELS = RESULTS / "models"
LOGS = RESULTS / "logs"
ERRORS = LOGS / "errors"

STORE = RESULTS / "store"  # results named by their spec's key
RECEIPTS = STORE / "receipts"  # one per finished job: all that Snakemake sees of the store
MANIFESTS = STORE / "manifests"  # lists of slides, named by their content
ORDERS = STORE / "orders"  # what each named table or figure currently stands for
LOCATIONS = STORE / "locations.json"  # fingerprint -> where that file lies today
FINGERPRINTS = STORE / "fingerprints.json"


def manifest_path(key: str) -> Path:
    return MANIFESTS / f"{key}.json"


def workflow_root() -> Path:
    """The folder with the Snakefile and its configs: inside the wheel, or the checkout of an editable install."""
    package = Path(__file__).parents[1]
    return package / "packaged" if (package / "packaged").is_dir() else package.parents[1]
