"""Score against k."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from nearkin.runtime.memory import Array


class Curve(NamedTuple):
    """The held-out score at each k, and its standard deviation among the folds."""

    n_neighbors: Array
    mean: Array
    std: Array


def plot_curves(curves: Mapping[str, Curve], chosen: int, scoring: Any, ax: Any) -> Any:
    """Draw named curves with their spread, mark the chosen k, and return the axes."""
    from matplotlib import ticker

    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    for name, (ks, mean, std) in curves.items():
        (line,) = ax.plot(ks, mean, marker="." if len(ks) < 40 else None, label=name)
        ax.fill_between(ks, mean - std, mean + std, color=line.get_color(), alpha=0.15, lw=0)
    ax.axvline(chosen, color="0.4", linestyle=":", label=f"chosen: k = {chosen}")
    if ks[-1] > 40 * ks[0]:
        ax.set_xscale("log", base=2)
        ax.xaxis.set_major_formatter("{x:g}")
    else:
        ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
    name = scoring.replace("_", " ") if str(scoring).isidentifier() else "score"
    ax.set(xlabel="number of neighbours, k", ylabel=f"held-out {name}\n(± 1 s.d. of folds)")
    ax.legend(edgecolor="none", framealpha=0.9)
    return ax
