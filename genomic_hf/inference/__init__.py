"""Prediction, scoring and reports."""
