"""scikit-learn's checks of what an estimator is."""

import inspect

import pytest
import sklearn.neighbors
from sklearn.utils import estimator_checks

import nearkin

ESTIMATORS = [
    nearkin.NearestNeighbors(),
    nearkin.KNeighborsClassifier(),
    nearkin.KNeighborsClassifier(weights="distance", ties="share", class_weight="balanced"),
    nearkin.KNeighborsRegressor(),
    nearkin.KNeighborsRegressor(metric="precomputed"),
    nearkin.RadiusNeighborsClassifier(outlier_label="most_frequent"),
    nearkin.RadiusNeighborsRegressor(),
    nearkin.KNeighborsTransformer(),
    nearkin.RadiusNeighborsTransformer(),
]


def expected_failures(estimator):
    if isinstance(estimator, nearkin.RadiusNeighborsClassifier):
        return {"check_class_weight_classifiers": "its queries have no row within a radius of 1"}
    takes_k_votes = isinstance(estimator, nearkin.KNNClassifier | nearkin.KNNRegressor)
    if takes_k_votes and estimator.metric != "precomputed":
        reason = "weights are relative, and it takes 3 for three rows where 3 is the usual weight"
        return {f"check_sample_weight_equivalence_on_{x}_data": reason for x in ("dense", "sparse")}
    return {}


@pytest.mark.filterwarnings("ignore:One or more samples have no neighbors")
@estimator_checks.parametrize_with_checks(ESTIMATORS, expected_failed_checks=expected_failures)
def test_estimator_check(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "estimator", [each for each in ESTIMATORS if each.metric == "minkowski"], ids=str
)
def test_column_names_are_handled_as_in_scikit_learn(estimator):
    estimator_checks.check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


@pytest.mark.parametrize(
    "name",
    [
        *sorted({type(each).__name__ for each in ESTIMATORS}),
        "kneighbors_graph",
        "radius_neighbors_graph",
        "sort_graph_by_row_values",
    ],
)
def test_parameters_have_scikit_learns_names_defaults_and_order(name):
    ours, theirs = (
        [(each.name, each.default, each.kind) for each in signature.parameters.values()]
        for signature in (
            inspect.signature(getattr(home, name)) for home in (nearkin, sklearn.neighbors)
        )
    )

    assert ours[: len(theirs)] == theirs
