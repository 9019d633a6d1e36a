"""Estimators that choose their own settings from the training rows."""
