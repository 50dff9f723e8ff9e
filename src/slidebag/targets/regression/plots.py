"""The scatter plot."""

from matplotlib.axes import Axes

from slidebag.targets.base import Outcome


def scatter(ax: Axes, pooled: Outcome, name: str) -> None:
    """A dot for each bag, at its mean over runs."""
    values, _, predicted = pooled
    least, most = min(values.min(), predicted.min()), max(values.max(), predicted.max())
    ax.plot([least, most], [least, most], color="#BBBBBB", linewidth=0.7)
    ax.scatter(values, predicted, 12, "#0072B2", alpha=0.6, linewidths=0, rasterized=len(values) > 5000)
    ax.set(xlabel=f"True {name}", ylabel="Predicted, mean over runs", aspect="equal")
