"""Erase a tenth of a table's cells, fill them again, and see how close the guesses are.

The data is the Wisconsin breast cancer set that comes with scikit-learn.
"""

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import StandardScaler

from nearkin import KNNImputer

truth = load_breast_cancer().data
erased = np.random.default_rng(0).random(truth.shape) < 0.1
X = np.where(erased, np.nan, truth)

# Unscaled, the columns with the largest numbers would decide which rows are near.
scaler = StandardScaler().fit(X)
for imputer in (SimpleImputer(), KNNImputer()):
    filled = scaler.inverse_transform(imputer.fit_transform(scaler.transform(X)))
    error = (np.abs(filled - truth) / scaler.scale_)[erased].mean()
    print(f"{type(imputer).__name__}: mean error, in standard deviations, {error:.3f}")
