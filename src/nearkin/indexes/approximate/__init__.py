"""Indexes that trade recall for speed, and the calibration that sets the trade."""
