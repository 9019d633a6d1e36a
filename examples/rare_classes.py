"""Recognise a rare class: 25 handwritten eights among 1,623 other digits.

The data comes with scikit-learn. The pipeline, which resamples only the training folds, needs
`pip install imbalanced-learn`.
"""

import numpy as np
from imblearn.pipeline import make_pipeline
from sklearn.datasets import load_digits
from sklearn.model_selection import cross_val_score

from nearkin import SMOTE, KNeighborsClassifier, NeighborhoodCleaner, RandomOverSampler

X, digits = load_digits(return_X_y=True)
spare_eights = np.random.default_rng(0).permutation(np.flatnonzero(digits == 8))[25:]
X, y = np.delete(X, spare_eights, axis=0), np.delete(digits == 8, spare_eights)

samplers = {
    "No resampling": "passthrough",
    "Copies": RandomOverSampler(random_state=0),
    "SMOTE": SMOTE(random_state=0),
    "Borderline SMOTE": SMOTE(borderline=True, random_state=0),
    "Random undersampling": NeighborhoodCleaner("random", random_state=0),
}
for name, sampler in samplers.items():
    model = make_pipeline(sampler, KNeighborsClassifier())
    score = cross_val_score(model, X, y, scoring="balanced_accuracy").mean()
    print(f"{name}: balanced accuracy {score:.3f}")
