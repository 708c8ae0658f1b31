"""The models, their shared layers, and the registry that finds them by name."""
