"""Kaplan-Meier curves."""

import warnings
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from scipy.stats import CensoredData, ecdf

from slidebag.targets.base import Outcome
from slidebag.targets.survival.metrics import log_rank

STYLES = [("#0072B2", "-"), ("#D55E00", "--")]


def kaplan_meier(ax: Axes, pooled: Outcome, crossed: bool, names: Sequence[str], time: str) -> None:
    """For each risk group: the curve, its 95% band, a tick for each censored patient, and the numbers at risk."""
    followed, _, groups = pooled
    end = max(followed[:, 0].max(), 1e-9)
    ax.set(xlim=(-0.05 * end, 1.05 * end), ylim=(0, 1.02), ylabel="Share without the event")
    ticks = [tick for tick in ax.get_xticks() if 0 <= tick <= end]
    ax.set_xticks(ticks)
    ax.set_xlabel(f"{time}, and the patients at risk", labelpad=26)
    for number in np.unique(groups):
        (times, events), (colour, dashes) = followed[groups == number].T, STYLES[number]
        curve = ecdf(CensoredData.right_censored(times, events == 0)).sf
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # there is no band at 0 or 1
            low, high = (np.append(1, side.probabilities) for side in curve.confidence_interval(method="log-log"))
        steps, label = np.append(0, curve.quantiles), f"{names[number]} risk: {events.sum():.0f} events"
        ax.step(steps, np.append(1, curve.probabilities), where="post", color=colour, linestyle=dashes, label=label)
        low[-1], high[-1] = low[-2], high[-2]  # the last step has no width, but ends the one before
        ax.fill_between(steps, low, high, step="post", color=colour, alpha=0.15, linewidth=0)
        ax.plot(times[events == 0], curve.evaluate(times[events == 0]), "|", color=colour, markersize=4, mew=0.5)
        for tick in ticks:
            place: dict = {
                "xycoords": ax.get_xaxis_transform(),
                "xytext": (0, -28 - 10 * number),
                "textcoords": "offset points",
            }
            ax.annotate(str((times >= tick).sum()), (tick, 0), color=colour, ha="center", fontsize=7.5, **place)
    chance = log_rank(followed, groups, crossed)
    title = f"Log-rank p {'N/A' if np.isnan(chance) else f'= {chance:.2g}'}"
    ax.legend(loc="best", title=title, title_fontsize=7.5, alignment="left", frameon=True, edgecolor="none")
