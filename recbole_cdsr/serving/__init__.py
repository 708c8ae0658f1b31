"""Recommendations, similar items and vectors from a saved run."""
