"""A run that is kept up to date from a journal. Nothing here knows of HTTP."""
