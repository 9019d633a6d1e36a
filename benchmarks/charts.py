"""Draw the manual's charts.

python -m benchmarks.charts recall    sweeps the approximate indexes, and plots their speed
python -m benchmarks.charts ratios    plots the exact searches in docs/benchmarks.md
"""

import re
import sys
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

from benchmarks import referee
from benchmarks.approximators import K, installed_peers
from benchmarks.recall import N_JUDGED, Problem, seconds

DOCS = Path(__file__).parents[1] / "docs"
RECALLS = 0.8, 0.9, 0.95, 0.98
OURS = "#1f5fa8"


def recall() -> None:
    figure, panels = plt.subplots(1, 2, figsize=(10, 4.2), sharey=True, layout="constrained")
    for axes, name in zip(panels, ("glosses", "fashion"), strict=True):
        case = Problem(name)
        for algorithm, dashes in (("ivf", "-"), ("graph", "--"), ("lsh", ":")):
            points = _own_curve(case, algorithm)
            axes.plot(*points, f"o{dashes}", color=OURS, lw=2.2, label=f"nearkin {algorithm}")
        for number, kind in enumerate(installed_peers()):
            points = _peer_curve(case, kind)
            axes.plot(*points, ".-", color=f"C{number + 1}", lw=1.2, label=kind.name)
        rows, width = case.rows.shape
        axes.set(title=f"{name}: {rows:,} x {width}", xlabel="Recall at k=10", yscale="log")
        axes.grid(alpha=0.3)
    panels[0].set_ylabel("Queries a second, in a batch")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center")
    figure.savefig(DOCS / "images" / "recall.png", dpi=90)


def _own_curve(case: Problem, algorithm: str) -> Any:
    from nearkin import NearestNeighbors

    queries, points = case.queries[: 1_000 if algorithm == "lsh" else None], []
    search = NearestNeighbors(n_neighbors=K, algorithm=algorithm, metric=case.metric, recall=0.5)
    search.fit(case.rows)
    for asked in RECALLS:
        search.set_params(recall=asked).calibrate(case.queries[N_JUDGED : N_JUDGED + 500])
        speed = len(queries) / seconds(lambda: search.kneighbors(queries))
        points.append((case.recall(search.kneighbors(queries[:N_JUDGED])[1]), speed))
    return zip(*points, strict=True)


def _peer_curve(case: Problem, kind: Any) -> Any:
    peer, points = kind(), []
    peer.load(case.index_of(kind))
    effort, mode = case.cheapest(kind, 0.95) or (32, kind.modes[-1])
    for each in sorted({max(kind.least_effort, round(effort * f)) for f in (0.25, 0.5, 1, 2)}):
        speed = len(case.queries) / seconds(lambda e=each: peer.search(case.queries, e, mode))
        points.append((case.recall(peer.search(case.queries[:N_JUDGED], each, mode)), speed))
    return zip(*points, strict=True)


def ratios() -> None:
    page = (DOCS / "benchmarks.md").read_text()
    table = page.partition("## Exact search")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| (\S+) \|.*?\| ([\d.]+)x \|", table, re.MULTILINE)[::-1]
    figure, axes = plt.subplots(figsize=(7, 1 + len(rows) / 4), layout="constrained")
    bars = axes.barh([name for name, _ in rows], [float(ratio) for _, ratio in rows], color=OURS)
    axes.bar_label(bars, fmt="%.1fx", padding=3, bbox={"color": "white", "pad": 0.5})
    axes.axvline(1, color="black", lw=1, zorder=1)
    axes.set_xlabel("nearkin's speed over the fastest peer's (the line is the peer)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "images" / "speed.png", dpi=90)


if __name__ == "__main__":
    referee.free_the_blas()
    {"recall": recall, "ratios": ratios}[sys.argv[1]]()
