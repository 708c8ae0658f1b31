"""The run folder, its settings and its results."""
