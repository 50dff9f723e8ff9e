import os
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from slidebag.cohorts.roster import roster
from slidebag.datasets.synthetic import synthesize_slide
from slidebag.store.specs import Synthetic

SLOWEST = ("test_workflow", "test_datasets", "test_pipeline", "test_training", "test_staleness", "test_tile_finetune")
SLOWEST += ("test_real_tissue", "test_recipes", "test_intervals", "test_upgrade", "test_encoders", "test_compiled")
SLOWEST += ("test_tables", "test_versions", "test_patients", "test_terminal", "test_cagan")


def pytest_collection_modifyitems(items):
    """So that the workers finish together."""
    items.sort(key=lambda item: item.path.stem not in SLOWEST)


def pytest_runtest_setup():
    """A command that ran in this process has taken every core, of which the other worker needs one."""
    torch.set_num_threads(1)


@pytest.fixture(scope="session")
def data():
    """Public slides, tiles and metadata, which are not part of the repository."""
    folder = Path(os.environ.get("SLIDEBAG_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the public test data is absent: name its folder in SLIDEBAG_TEST_DATA")
    return folder.resolve()


@pytest.fixture(scope="session")
def drawn(tmp_path_factory):
    """24 synthetic slides with outlines, as rows of a sample sheet."""
    folder, rows = tmp_path_factory.mktemp("slides"), []
    for number, sample in enumerate(roster(Synthetic(slides=24))):
        path = folder / f"s{number:02}.tif"
        outline = sample.annotation and path.with_suffix(".geojson")
        synthesize_slide("detection", replace(sample, path=path, annotation=outline))
        row = {"slide_id": path.stem, "path": path, "label": sample.label, "patient_id": f"p{number}"}
        rows.append(row | {"split": sample.split, "center": sample.center, "annotation": outline or ""})
    return rows


@pytest.fixture(scope="session")
def small_weights(tmp_path_factory):
    """Random weights for timm's smallest ResNet, so that most tests need no download and little time."""
    import timm
    from safetensors.torch import save_file

    torch.manual_seed(0)
    model = timm.create_model("test_resnet", zero_init_last=False)
    path = tmp_path_factory.mktemp("weights") / "test_resnet.safetensors"
    save_file(model.state_dict(), path)
    return path


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path
