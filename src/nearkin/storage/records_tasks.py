"""The saved records of one part of nearkin."""

from typing import Any

from nearkin.storage.records_base import saved

RECORDS = {
    "Tuned": saved(
        "model_selection.cv.Tuned", "grid means parts preprocessor model names width originals"
    ),
    "Densities": saved("tasks.outliers.Densities", "radii reaches"),
    "Donated": saved("tasks.imputer.Donated", "index names codes typical had_gaps keeps_zones"),
    "Oddness": saved("tasks.outliers.Oddness", "k scores threshold basis"),
    "Ratings": saved("tasks.ratings.Ratings", "users items table min_rating headings"),
    "Resampling": saved("tasks.resampling.Resampling", "names width quotas sources"),
    "Tastes": saved("tasks.recommender.Tastes", "ratings by_item neighbors weights leaders"),
}


def from_format_2(name: str, fields: dict[str, Any], arrays: list[Any]) -> str | None:
    """Change one record's JSON fields in place to format 3's. Return its new name, if any."""
    return None
