from nearkin.estimators.nearest import BallTree as BallTree  # RENAMED
from nearkin.estimators.nearest import KDTree as KDTree  # RENAMED
