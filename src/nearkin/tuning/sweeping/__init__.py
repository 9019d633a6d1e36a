"""Cross-validation in which one search scores every k and weighting."""
