"""The saved records of one part of nearkin."""
# ruff: noqa: E501

from typing import Any

from nearkin.storage.records_base import saved

RECORDS = {
    "Blend": saved(
        "auto.ensemble.Blend",
        "choices indexes table fingerprints targets limits numbering groups times n_tuned first_added least_k",
        recipes="configs",
    ),
    "Choices": saved(
        "auto.ensemble.Choices",
        "encoder panels class_weight blend_worth column_weights overview curve thinning",
    ),
    "Encoder": saved("auto.encoders.Encoder", "n_columns measures flags"),
    "Flags": saved("auto.encoders.Flags", "source tokens"),
    "Measures": saved(
        "auto.encoders.Measures", "sources periods phases units means deviations quantiles overhang"
    ),
    "Panel": saved("auto.ensemble.Panel", "space votes shares"),
    "Space": saved("auto.embedding.Space", "title scaling metric kept mapping"),
    "Thinning": saved("auto.ensemble.Thinning", "label rate"),
    "Vote": saved("auto.predictors.Vote", "k weighting ridge"),
}


def from_format_2(name: str, fields: dict[str, Any], arrays: list[Any]) -> str | None:
    """Change one record's JSON fields in place to format 3's. Return its new name, if any."""
    return None
