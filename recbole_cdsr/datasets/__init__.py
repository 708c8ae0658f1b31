"""Data sets on disk: atomic files, building them, and the named ones."""
