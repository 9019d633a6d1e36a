"""The saved records of one part of nearkin."""

from typing import Any

from nearkin.storage.records_base import Saved, saved

_TREE = {"coding": "quantizer", "places": "ids", "fences": "volumes"}


def _quantizer(path: str, **more: str) -> Saved:
    return saved(f"index.{path}", "metric scale origin", blur="transform_error", **more)


RECORDS = {
    "Boolean": saved("metrics.columnwise.Boolean", "width name"),
    "BrayCurtis": saved("metrics.columnwise.BrayCurtis", "width"),
    "Canberra": saved("metrics.columnwise.Canberra", "width"),
    "Cosine": saved("metrics.angular.Cosine", "width centred"),
    "Gower": saved("metrics.columnwise.Gower", "width factors"),
    "Hamming": saved("metrics.columnwise.Hamming", "width binary"),
    "Haversine": saved("metrics.angular.Haversine", "width"),
    "Mahalanobis": saved("metrics.minkowski.Mahalanobis", "width whitening"),
    "MarkedGaps": saved("metrics.columnwise.MarkedNanEuclidean", "width marker squared"),
    "Minkowski": saved("metrics.minkowski.Minkowski", "width p factors"),
    "NanEuclidean": saved("metrics.columnwise.NanEuclidean", "width"),
    "Precomputed": saved("metrics.supplied.Precomputed", "width"),
    "SquaredEuclidean": saved("metrics.minkowski.SquaredEuclidean", "width"),
    "WeightedCorrelation": saved("metrics.angular.WeightedCorrelation", "width", shares="weights"),
    "WeightedCounts": saved("metrics.columnwise.WeightedCounts", "width name", shares="weights"),
    "Recipe": saved("index.factory.IndexConfig", "algorithm k recall seed queries"),
    "BallTree": saved("index.tree.BallTreeIndex", "rows metric panels children visits", **_TREE),
    "BoxTree": saved("index.tree.KDTreeIndex", "rows metric panels children visits", **_TREE),
    "Inverted": saved(
        "index.sparse.SparseInvertedIndex",
        "rows metric scale columns ranks postings common sizes reads",
    ),
    "Lookup": saved("index.precomputed.PrecomputedIndex", "rows metric"),
    "Repeats": saved("index.deduplicated.DeduplicatedIndex", "rows metric distinct groups"),
    "Scan": saved("index.flat.FlatIndex", "rows metric panels", coding="quantizer", facts="stats"),
    "Aim": saved("index.calibration.RecallTarget", "k recall seed queries"),
    "Calibrated": saved(
        "index.calibration.CalibratedIndex",
        "rows metric inner families effort measured",
        aim="target",
    ),
    "Graph": saved("index.graph.GraphIndex", "rows metric codes links", coding="quantizer"),
    "InvertedFile": saved(
        "index.ivf.IVFIndex",
        "rows metric panels",
        coding="quantizer",
        guide="coarse_quantizer",
        centres="centroids",
        facts="stats",
        places="ids",
        starts="indptr",
    ),
    "Hashing": saved(
        "index.lsh.LSHIndex",
        "rows metric codes offsets members",
        coding="quantizer",
        poles="hyperplanes",
        starts="indptr",
    ),
    "LikelyBytes": _quantizer("approximate.ExpectedErrorQuantizer"),
    "RowBytes": _quantizer("approximate.RowMajorQuantizer", halved="four_bit"),
    "Bits": _quantizer("quantizers.BinaryQuantizer"),
    "Doubles": _quantizer("quantizers.Float64Quantizer"),
    "GridBytes": _quantizer("quantizers.Uint8Quantizer", step="step"),
    "ScaledBytes": _quantizer("quantizers.Int8Quantizer"),
    "Singles": _quantizer("quantizers.Float32Quantizer"),
}


def from_format_2(name: str, fields: dict[str, Any], arrays: list[Any]) -> str | None:
    """Change one record's JSON fields in place to format 3's. Return its new name, if any."""
    return None
