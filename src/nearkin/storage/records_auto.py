"""The saved records of automatic mode."""

from typing import Any

from nearkin.storage.records_base import saved

RECORDS = {
    "Blend": saved(
        "auto.ensemble.Ensemble",
        "indexes table targets limits numbering groups times n_tuned first_added least_k",
        choices="tuned",
        recipes="configs",
    ),
    "Choices": saved(
        "auto.ensemble.Hyperparameters",
        "encoder class_weight column_weights overview curve",
        panels="member_groups",
        blend_worth="prior_strength",
        thinning="undersampling",
    ),
    "Encoder": saved(
        "auto.encoders.Encoder", "n_columns version", measures="numeric", flags="token_encoders"
    ),
    "Flags": saved("auto.encoders.TokenEncoder", "source tokens"),
    "Measures": saved(
        "auto.encoders.NumericEncoder",
        "sources periods phases units means deviations quantiles overhang",
    ),
    "Panel": saved(
        "auto.ensemble.MemberGroup", "", space="embedding", votes="predictors", shares="weights"
    ),
    "Space": saved("auto.embedding.Embedding", "title scaling metric kept mapping"),
    "Thinning": saved("auto.ensemble.Undersampling", "label rate least_rows stride"),
    "Vote": saved("auto.predictors.Predictor", "k weighting ridge taper max_slopes"),
}


def from_format_2(name: str, fields: dict[str, Any], arrays: list[Any]) -> str | None:
    """Change one record's JSON fields in place to format 3's. Return its new name, if any."""
    if name == "Blend":
        fields.pop("fingerprints", None)  # The rows' hashes are worked out from the table.
    return None
