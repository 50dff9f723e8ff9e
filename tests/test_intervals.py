"""Intervals against simulations whose truth is known."""

import runpy
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import ROOT

simulations = SimpleNamespace(**runpy.run_path(str(ROOT / "benchmarks" / "intervals.py")))


@pytest.mark.parametrize("name", simulations.CASES)
def test_an_interval_covers_the_truth_or_is_withheld(name, monkeypatch):
    monkeypatch.setattr("slidebag.evaluation.intervals.RESAMPLES", 100)
    truth, low, high = simulations.simulate(simulations.CASES[name], 400).T
    if " 2 + " in name:
        assert np.isnan([low, high]).all()
    else:
        given = ~np.isnan(low)  # a draw may have under five events or positives
        assert given.mean() > 0.95
        assert np.mean(((low <= truth) & (truth <= high))[given]) >= 0.93
        assert (high > low)[given].all()


def test_the_log_rank_test_keeps_its_level_under_cross_validation():
    assert np.mean(simulations.simulate(simulations.log_rank_on_noise, 200) < 0.05) <= 0.06


def test_an_ordinary_interval_is_as_wide_as_delongs():
    labels = np.arange(200) % 2
    scores = labels + np.random.default_rng(0).normal(size=200)
    wins = scores[labels == 1, None] > scores[labels == 0]
    error = np.sqrt(sum(wins.mean(axis).var(ddof=1) / 100 for axis in (0, 1)))
    low, high = simulations.interval(simulations.cell(labels, {(0, 0): (np.arange(200), scores)}))
    assert high - low == pytest.approx(2 * 1.96 * error, rel=0.05)


def test_copies_of_a_patients_slide_do_not_narrow_the_interval():
    labels = np.arange(40) % 2
    scores = labels + np.random.default_rng(0).normal(size=40)
    once, fivefold = (
        simulations.cell(labels.repeat(n), {(0, 0): (np.arange(40 * n), scores.repeat(n))}) for n in (1, 5)
    )
    fivefold = replace(fivefold, truth=[each for each in once.truth for _ in range(5)])
    assert simulations.interval(once) == pytest.approx(simulations.interval(fivefold))
