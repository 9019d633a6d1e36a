"""Places that are not (latitude, longitude) in radians are refused."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.metrics import DistanceMetric

import nearkin

PLACES = np.random.default_rng(0).uniform(0.1, 1, (30, 2))  # Either column could be a latitude.
Y = np.arange(30) % 2
SWAPPED = pd.DataFrame(PLACES, columns=["lon", "lat"])
FAULTS = [(SWAPPED, r"latitude first: X\[\['lat', 'lon'\]\]"), (np.degrees(PLACES), "np.radians")]
ON_A_SPHERE = {"metric": "haversine"}
FITS = {
    "search": lambda X: nearkin.NearestNeighbors(**ON_A_SPHERE).fit(X).kneighbors,
    "update": lambda X: nearkin.NearestNeighbors(**ON_A_SPHERE).fit(X).partial_fit,
    "classifier": lambda X: nearkin.KNeighborsClassifier(**ON_A_SPHERE).fit(X, Y).predict,
    "radius": lambda X: nearkin.RadiusNeighborsRegressor(**ON_A_SPHERE).fit(X, Y).predict,
    "transformer": lambda X: nearkin.KNeighborsTransformer(**ON_A_SPHERE).fit(X).transform,
    "cv": lambda X: nearkin.KNeighborsRegressorCV([3], **ON_A_SPHERE).fit(X, Y).predict,
    "detector": lambda X: nearkin.LocalOutlierFactor(novelty=True, **ON_A_SPHERE).fit(X).predict,
    "tree": lambda X: nearkin.BallTree(X, **ON_A_SPHERE).query,
    "object": lambda X: nearkin.BallTree(X, metric=DistanceMetric.get_metric("haversine")).query,
}


@pytest.mark.parametrize(("X", "cure"), FAULTS, ids=["swapped", "degrees"])
@pytest.mark.parametrize("name", FITS)
def test_haversine_refuses_longitude_first_and_degrees(name, X, cure):
    ask = FITS[name](PLACES)

    for call in (FITS[name], ask):
        with pytest.raises(ValueError, match=cure):
            call(X)


@pytest.mark.parametrize("graph", [nearkin.kneighbors_graph, nearkin.radius_neighbors_graph])
def test_the_graph_functions_refuse_longitude_first(graph):
    with pytest.raises(ValueError, match="latitude first"):
        graph(pl.DataFrame(PLACES, ["lon", "lat"]), 1, **ON_A_SPHERE)


@pytest.mark.parametrize(
    "names",
    [
        ["Longitude", "Latitude"],
        ["LNG", "LAT"],
        ["long", "lat"],
        ["pickup_lon", "pickup_lat"],
        ["LonRad", "LatRad"],
        ["decimallongitude", "decimallatitude"],
        ["long_beach_lon", "long_beach_lat"],
        ["platform.lng", "platform.lat"],
        ["经度", "纬度"],
    ],
    ids=str,
)
def test_names_are_refused_in_one_order_and_under_haversine_alone(names):
    frame, search = pd.DataFrame(PLACES, columns=names), nearkin.NearestNeighbors(**ON_A_SPHERE)

    with pytest.raises(ValueError, match="latitude first"):
        search.fit(frame)
    assert search.fit(frame[names[::-1]]).n_samples_fit_ == 30
    assert nearkin.NearestNeighbors().fit(frame).n_samples_fit_ == 30
