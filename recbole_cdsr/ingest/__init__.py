"""Users' files and frames, as checked events."""
