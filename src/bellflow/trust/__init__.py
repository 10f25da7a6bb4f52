"""Measurements of a model against data that it has not seen."""
