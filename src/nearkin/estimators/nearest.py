"""Search on its own."""

from typing import Any

from nearkin.estimators.namesakes import namesake_class
from nearkin.estimators.searches import KNeighborsMixin, RadiusNeighborsMixin
from nearkin.estimators.updating import UpdatableSearch


class NearestNeighbors(KNeighborsMixin, RadiusNeighborsMixin, UpdatableSearch):
    """Nearest-neighbour and radius search, exact unless asked otherwise.

    Parameters
    ----------
    n_neighbors : int, default=5
        How many neighbours `kneighbors` finds, unless it is told otherwise.
    radius : float, default=1.0
        How far `radius_neighbors` looks, unless it is told otherwise.
    algorithm : str, default="auto"
        "auto", "brute", "kd_tree" and "ball_tree" are exact: they change the speed, and never the
        answer. "ivf", "graph" and "lsh" find the share `recall` of the true neighbours, and
        "approximate" picks the fastest way to do so.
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
    recall : float, default=0.95
        The share of the true neighbours that an approximate algorithm must find, on average.
        Setting it on a fitted model takes effect at once.
    random_state : int, default=None
        Seeds an approximate index. None is the same as 0.

    Attributes
    ----------
    algorithm_ : str
        The algorithm in use.
    effective_metric_ : str or callable
        The metric in use, by its plainest name: "minkowski" with `p=2` is "euclidean".
    effective_metric_params_ : dict
        The parameters that were given for that metric.
    n_features_in_ : int
        How many columns the training rows have.
    feature_names_in_ : ndarray of str
        The training columns' names. Only there if they are all text.
    n_samples_fit_ : int
        How many rows the model holds.
    recall_ : float
        The recall measured on rows that the index had not seen, or on the queries given to
        `calibrate`; 1.0 if the search is exact.
    row_numbers_ : ndarray of shape (n_samples_fit_,)
        The rows' numbers, which `partial_fit` continues and `remove` leaves gaps in.

    Examples
    --------
    >>> from nearkin import NearestNeighbors
    >>> search = NearestNeighbors(n_neighbors=2).fit([[0, 0], [3, 4], [6, 8]])
    >>> search.kneighbors([[0, 0]])
    (array([[0., 5.]]), array([[0, 1]]))
    """

    __class__ = namesake_class("NearestNeighbors")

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
        recall: float = 0.95,
        random_state: Any = None,
    ) -> None:
        super().__init__(
            algorithm, leaf_size, metric, p, metric_params, n_jobs, recall, random_state
        )
        self.n_neighbors, self.radius = n_neighbors, radius
