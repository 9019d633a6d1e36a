from .estimators.classifiers import KNeighborsClassifier as KNeighborsClassifier
from .estimators.classifiers import KNNClassifier as KNNClassifier
from .estimators.classifiers import RadiusNeighborsClassifier as RadiusNeighborsClassifier
from .estimators.graphs import KNeighborsTransformer as KNeighborsTransformer
from .estimators.graphs import RadiusNeighborsTransformer as RadiusNeighborsTransformer
from .estimators.graphs import kneighbors_graph as kneighbors_graph
from .estimators.graphs import radius_neighbors_graph as radius_neighbors_graph
from .estimators.graphs import sort_graph_by_row_values as sort_graph_by_row_values
from .estimators.nearest import NearestNeighbors as NearestNeighbors
from .estimators.regressors import KNeighborsRegressor as KNeighborsRegressor
from .estimators.regressors import KNNRegressor as KNNRegressor
from .estimators.regressors import RadiusNeighborsRegressor as RadiusNeighborsRegressor
from .estimators.trees import BallTree as BallTree
from .estimators.trees import KDTree as KDTree
from .metrics.catalogue import VALID_METRICS as VALID_METRICS
from .metrics.catalogue import VALID_METRICS_SPARSE as VALID_METRICS_SPARSE

__version__: str
