"""Search on its own."""

from typing import Any, Self

from nearkin.estimators.searches import KNeighborsMixin, RadiusNeighborsMixin
from nearkin.estimators.updating import UpdatableSearch


class NearestNeighbors(KNeighborsMixin, RadiusNeighborsMixin, UpdatableSearch):
    """Exact nearest-neighbour and radius search.

    Parameters
    ----------
    n_neighbors : int, default=5
    radius : float, default=1.0
    algorithm : {"auto", "brute", "kd_tree", "ball_tree"}, default="auto"
        Changes the speed, and never the answer.
    leaf_size : int, default=30
        Accepted as in scikit-learn. Leaves are sized to the vector registers instead.
    metric : str or callable, default="minkowski"
        One of `VALID_METRICS["brute"]`, or a function of two rows.
    p : float, default=2
        The power of the Minkowski metric: 1 is Manhattan, and 2 Euclidean.
    metric_params : dict, default=None
        The metric's own parameters, such as `w`, `V` or `VI`.
    n_jobs : int, default=None
        The most threads to use. None means every core that the process may use.

    Attributes
    ----------
    algorithm_ : str
        The algorithm in use.
    effective_metric_ : str or callable
    effective_metric_params_ : dict
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only when the columns of X have names.
    n_samples_fit_ : int
        How many rows the model holds.
    row_numbers_ : ndarray of shape (n_samples_fit_,)
        Their numbers, which `partial_fit` continues and `remove` leaves gaps in.

    Examples
    --------
    >>> from nearkin import NearestNeighbors
    >>> search = NearestNeighbors(n_neighbors=2).fit([[0, 0], [3, 4], [6, 8]])
    >>> search.kneighbors([[0, 0]])
    (array([[0., 5.]]), array([[0, 1]]))
    """

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(algorithm, leaf_size, metric, p, metric_params, n_jobs)
        self.n_neighbors, self.radius = n_neighbors, radius

    def fit(self, X: Any, y: Any = None) -> Self:
        """Index a copy of X, of shape (n_samples, n_features). `y` is ignored."""
        self._fit(X)
        return self
