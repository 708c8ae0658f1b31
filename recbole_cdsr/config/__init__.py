"""Settings: their types and ranges, and the layers that give them values."""
