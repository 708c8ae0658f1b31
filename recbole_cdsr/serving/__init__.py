"""Recommendations and vectors from a saved run."""
