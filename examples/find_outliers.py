"""Find ten malignant tumours among 357 benign ones, without being told which is which.

The data is the Wisconsin breast cancer set that comes with scikit-learn.
"""

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import scale

from nearkin import KNNOutlierDetector, LocalOutlierFactor

X, is_benign = load_breast_cancer(return_X_y=True)
few = np.random.default_rng(0).choice(np.flatnonzero(is_benign == 0), 10, replace=False)
rows = np.concatenate([np.flatnonzero(is_benign), few])
X, is_malignant = scale(X[rows]), is_benign[rows] == 0

for detector in (LocalOutlierFactor(), KNNOutlierDetector()):
    scores = detector.fit(X).outlier_scores_
    found = is_malignant[np.argsort(-scores)[:20]].sum()
    area = roc_auc_score(is_malignant, scores)
    print(f"{type(detector).__name__}: {found} of them in the 20 oddest rows, ROC AUC {area:.3f}")
