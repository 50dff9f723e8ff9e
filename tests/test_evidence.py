"""Each tile's evidence, its pictures, and what the report warns of."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import PINK, tissue_image, write_slide
from PIL import Image
from test_aggregators import make

from slidebag import open_slide
from slidebag.aggregators.base import AGGREGATORS
from slidebag.cohorts.cohort import SYNTHETIC_NOTE
from slidebag.report.concerns import concerns
from slidebag.report.evidence import GAP, LINE, evidence_map, top_tiles
from slidebag.report.style import panels, save_figure
from slidebag.slides.grid import Grid
from slidebag.slides.overview import Overview
from slidebag.targets.classification import Classification

COORDS = np.array([(x, y) for y in range(0, 800, 100) for x in range(0, 1600, 100)])


@pytest.mark.parametrize("method", ["baseline", "ibmil"])
@pytest.mark.parametrize("aggregator", AGGREGATORS)
@torch.no_grad()
def test_tiles_alone_are_bags_of_one_in_one_pass(method, aggregator):
    model, tiles = (
        make(classes=3, method=method, aggregator=aggregator, width=16, landmarks=2).eval(),
        torch.rand(9, 16),
    )
    expected, passes = torch.stack([model(tile[None]).logits for tile in tiles]), []
    model.register_forward_hook(lambda *_: passes.append(1))
    torch.testing.assert_close(model.alone(tiles), expected, atol=1e-5, rtol=1e-4)
    assert len(passes) == 1


@torch.no_grad()
def test_a_network_that_branches_on_its_tiles_gets_them_one_by_one():
    model, tiles = make(aggregator="mean").eval(), torch.randn(9, 16)
    model.pool = lambda bag: bag.sum(0, keepdim=True) if bag.sum() > 0 else -bag
    torch.testing.assert_close(model.alone(tiles), torch.stack([model(tile[None]).logits for tile in tiles]))


def test_no_tile_has_more_evidence_for_a_class_than_its_bag():
    objective, alone = make().objective, torch.tensor([[0.0, 9], [0, 0]])
    found = objective.evidence(alone, torch.tensor([0.8, 0.2]).log())
    assert found[:, 1].tolist() == pytest.approx([0.2, 0.1], abs=1e-4)


def drawn_map(evidence, mpp=2.0):
    overview = Overview(np.full((200, 400, 3), PINK, np.uint8), 4, np.zeros((200, 400), bool))
    return evidence_map(overview, COORDS, 100, evidence, mpp, "a$b: tumor (0.900)", "Evidence for tumor")


def test_one_marked_tile_shows_on_a_large_slide():
    overview = Overview(np.full((2000, 4000, 3), PINK, np.uint8), 50, np.zeros((2000, 4000), bool))
    coords = np.array([(0, 0), (150_000, 30_000), (199_900, 99_900)])
    marks = colourful(evidence_map(overview, coords, 100, np.array([0, 1.0, 0]), 0.25, "", "")) > 50
    assert (np.argwhere(marks) / marks.shape).tolist() == [pytest.approx([0.3, 0.75], abs=0.005)]


def colourful(figure):
    pixels = figure.axes[1].images[0].get_array()[..., :3].astype(int)
    return np.ptp(pixels, axis=2)


def test_one_scale_leaves_a_slide_without_evidence_unmarked():
    evidence = np.linspace(0, 0.5, len(COORDS))
    evidence[0] = np.nan  # a tile that stage 2 never saw
    assert not colourful(drawn_map(evidence)).any()
    evidence[(COORDS == (300, 500)).all(axis=1)], evidence[1] = 0.99, 0.6
    marks = colourful(drawn_map(evidence))
    rows, columns = np.nonzero(marks > 100)
    assert (4 * columns.min(), 4 * rows.min(), 4 * columns.max() + 4, 4 * rows.max() + 4) == (300, 500, 400, 600)
    assert 0 < marks[10, 35] < 30


@pytest.mark.parametrize(("mpp", "label", "pixels"), [(2.0, "500 µm", 62.5), (10, "2 mm", 50), (0.25, "100 µm", 100)])
def test_the_scale_bar_is_as_long_as_it_says(mpp, label, pixels):
    (bar,) = drawn_map(np.zeros(len(COORDS)), mpp).axes[0].artists
    assert (bar.txt_label.get_text(), bar.size_bar.get_children()[0].get_width()) == (label, pixels)


def test_top_tiles_come_best_first_and_leave_out_those_never_seen(tmp_path):
    image, grid = tissue_image(256, 768), Grid(np.array([[0, 0], [256, 0], [512, 0]]), 256, 256, 0.5)
    with open_slide(write_slide(tmp_path / "a.tif", image, compression=None)) as slide:
        sheet = np.asarray(top_tiles(slide, grid, np.array([0.2, np.nan, 0.9]), "a"))
    first, second, third = (sheet[2 * LINE :, GAP + n * (256 + GAP) :][:256, :256] for n in range(3))
    assert np.array_equal(first, image[:, 512:]) and np.array_equal(second, image[:, :256]) and (third == 255).all()


@pytest.mark.parametrize(("notes", "printed"), [(["A note."], ""), ([SYNTHETIC_NOTE, "A note."], "Synthetic data")])
def test_notes_are_in_a_figures_properties_and_not_on_it(tmp_path, notes, printed):
    save_figure(figure := panels(1, 1, 1)[0], notes, [path := tmp_path / "a.png"])
    assert (figure.get_supxlabel(), Image.open(path).info["Description"]) == (printed, " ".join(notes))


def test_a_table_raises_concerns_only_where_it_has_cause():
    fine = pd.DataFrame({"auc_center_alone": [0.55, np.nan], "diverged": 0, "one_class_runs": 0, "unfamiliar": 0.05})
    assert not list(concerns(fine, Classification()))
    bad = fine.assign(auc_center_alone=0.9, diverged=[1, 0], one_class_runs=2, unfamiliar=[0.1, 0.75])
    found = " ".join(concerns(bad, Classification()))
    for part in ("AUC 0.90", "1 of 2 rows, some runs diverged", "2 of 2 rows, some runs predict one class", "75%"):
        assert part in found


def test_the_worst_error_is_the_one_that_most_runs_make():
    target, both = Classification(classes=("normal", "tumor")), np.array([[0.55, 0.45]] * 2)
    always, once = target.mistake(0, both, np.array([1, 1])), target.mistake(1, both, np.array([0, 1]))
    assert always[0] > once[0] and always[1].endswith("Wrong in 2 of 2 runs.")
