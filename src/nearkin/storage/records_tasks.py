"""The saved records of cross-validation and of the tasks."""

from typing import Any

import numpy as np

from nearkin.storage.records_base import saved

RECORDS = {
    "Tuned": saved(
        "model_selection.cv.FittedSearch",
        "grid preprocessor model names width originals",
        means="mean_scores",
        parts="fold_scores",
    ),
    "Densities": saved("tasks.outliers.Densities", "radii reaches"),
    "Donated": saved(
        "tasks.imputer.FittedImputer",
        "index names codes typical keeps_zones",
        had_gaps="had_missing",
    ),
    "Oddness": saved("tasks.outliers.Oddness", "k scores threshold basis"),
    "Ratings": saved("tasks.ratings.Ratings", "users items table min_rating headings"),
    "Resampling": saved("tasks.samplers.FittedSampler", "names width quotas sources"),
    "Tastes": saved(
        "tasks.recommender.FittedRecommender", "ratings by_item neighbors weights", leaders="nodes"
    ),
}


def from_format_2(name: str, fields: dict[str, Any], arrays: list[Any]) -> str | None:
    """Change one record's JSON fields in place to format 3's. Return its new name, if any."""
    if name == "Tastes" and fields.get("leaders") is None:  # Each was then a node of its own.
        arrays.append(np.arange(len(arrays[fields["neighbors"]["array"]])))
        fields["leaders"] = {"array": len(arrays) - 1}
    return None
