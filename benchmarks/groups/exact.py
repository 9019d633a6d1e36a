"""`fit` plus `kneighbors` at k=10 with default settings, each with a first and a final goal."""

from benchmarks import datasets
from benchmarks.lineups import against_all_peers
from benchmarks.search import Search


def _fashion_manhattan() -> Search:
    rows, queries = datasets.fashion()
    return Search(rows, queries[:500], metric="manhattan")


JOBS = [
    against_all_peers("fashion", lambda: Search(*datasets.fashion()), 5, 12),
    against_all_peers("glosses", lambda: Search(*datasets.glosses(), metric="cosine"), 5, 8),
    against_all_peers("normal24", lambda: Search(*datasets.normal(200_000, 24, 10_000)), 5, 8),
    against_all_peers("normal8", lambda: Search(*datasets.normal(200_000, 8, 20_000)), 3, 5),
    against_all_peers("uniform3", lambda: Search(*datasets.uniform(10**6, 3, 10**6)), 3, 5),
    against_all_peers("cities", lambda: Search(*datasets.cities()), 2, 3),
    against_all_peers("fashion-manhattan", _fashion_manhattan, 3, 5),
    against_all_peers("tfidf", lambda: Search(*datasets.tfidf(), metric="cosine"), 2, 3),
]
