"""Feature files as other tools write them."""

import h5py
import numpy as np
import pandas as pd
import pytest
import torch

from slidebag import SlidebagError
from slidebag.features.importing import read_foreign

BAG = np.random.default_rng(0).random((5, 8)).astype(np.float16).astype(np.float32)


def hdf5(name, values):
    def write(path):
        with h5py.File(path, "w") as file:
            file[name], file["coords"] = values, np.zeros((len(values), 2))

    return write


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("clam.h5", hdf5("features", BAG)),
        ("stamp.h5", hdf5("feats", BAG.astype(np.float16))),
        ("clam.pt", lambda path: torch.save(torch.from_numpy(BAG), path)),
        ("trident.pt", lambda path: torch.save(BAG, path)),
        ("dsmil.csv", lambda path: pd.DataFrame(BAG).to_csv(path, index=False, float_format="%.4f")),
    ],
)
def test_each_tools_file(tmp_path, name, write):
    write(tmp_path / name)
    features = read_foreign(tmp_path / name)
    assert features.dtype == np.float32
    np.testing.assert_allclose(features, BAG, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        ("a.h5", hdf5("features", BAG * np.nan), "NaN"),
        ("a.h5", hdf5("features", BAG[:0]), "shape"),
        ("a.h5", hdf5("features", BAG[0]), "tile-level"),
        ("a.h5", hdf5("other", BAG), "no dataset"),
        ("a.pt", lambda path: path.write_bytes(b""), "is damaged"),
        ("a.csv", lambda path: np.savetxt(path, BAG, delimiter=","), "header"),
    ],
)
def test_bad_files_are_named(tmp_path, name, write, cause):
    write(tmp_path / name)
    with pytest.raises(SlidebagError, match=f"{name}.*{cause}"):
        read_foreign(tmp_path / name)
