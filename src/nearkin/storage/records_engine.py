"""The saved records of one part of nearkin."""

from typing import Any

from nearkin.storage.records_base import saved

RECORDS = {
    "Boolean": saved("metrics.columnwise.Boolean", "width name"),
    "BrayCurtis": saved("metrics.columnwise.BrayCurtis", "width"),
    "Canberra": saved("metrics.columnwise.Canberra", "width"),
    "Cosine": saved("metrics.angular.Cosine", "width centred"),
    "Gower": saved("metrics.columnwise.Gower", "width factors"),
    "Hamming": saved("metrics.columnwise.Hamming", "width binary"),
    "Haversine": saved("metrics.angular.Haversine", "width"),
    "Mahalanobis": saved("metrics.minkowski.Mahalanobis", "width whitening"),
    "MarkedGaps": saved("metrics.columnwise.MarkedGaps", "width marker squared"),
    "Minkowski": saved("metrics.minkowski.Minkowski", "width p factors"),
    "NanEuclidean": saved("metrics.columnwise.NanEuclidean", "width"),
    "Precomputed": saved("metrics.supplied.Precomputed", "width"),
    "SquaredEuclidean": saved("metrics.minkowski.SquaredEuclidean", "width"),
    "WeightedCorrelation": saved("metrics.angular.WeightedCorrelation", "width shares"),
    "WeightedCounts": saved("metrics.columnwise.WeightedCounts", "width shares name"),
    "Recipe": saved("index.factory.IndexConfig", "algorithm k recall seed queries"),
    "BallTree": saved(
        "index.tree.BallTree", "rows metric coding panels places children fences visits"
    ),
    "BoxTree": saved(
        "index.tree.BoxTree", "rows metric coding panels places children fences visits"
    ),
    "Inverted": saved(
        "index.sparse.Inverted", "rows metric scale columns ranks postings common sizes reads"
    ),
    "Lookup": saved("index.precomputed.Lookup", "rows metric"),
    "Repeats": saved("index.deduplicated.Repeats", "rows metric distinct groups"),
    "Scan": saved("index.flat.Scan", "rows metric coding panels facts"),
    "Aim": saved("index.calibration.Aim", "k recall seed queries"),
    "Calibrated": saved(
        "index.calibration.Calibrated", "rows metric inner aim families effort measured"
    ),
    "Graph": saved("index.graph.Graph", "rows metric coding codes links"),
    "InvertedFile": saved(
        "index.ivf.InvertedFile",
        "rows metric coding guide centres panels facts places",
        starts="indptr",
    ),
    "Hashing": saved(
        "index.lsh.Hashing", "rows metric coding codes poles offsets members", starts="indptr"
    ),
    "LikelyBytes": saved("index.approximate.LikelyBytes", "metric scale origin blur"),
    "RowBytes": saved("index.approximate.RowBytes", "metric scale origin blur halved"),
    "Bits": saved("index.quantizers.Bits", "metric scale origin blur"),
    "Doubles": saved("index.quantizers.Doubles", "metric scale origin blur"),
    "GridBytes": saved("index.quantizers.GridBytes", "metric scale origin blur step"),
    "ScaledBytes": saved("index.quantizers.ScaledBytes", "metric scale origin blur"),
    "Singles": saved("index.quantizers.Singles", "metric scale origin blur"),
}


def from_format_2(name: str, fields: dict[str, Any], arrays: list[Any]) -> str | None:
    """Change one record's JSON fields in place to format 3's. Return its new name, if any."""
    return None
