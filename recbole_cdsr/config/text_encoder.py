"""What the setting `text_encoder` can name."""

import os

TFIDF, OWN_VECTORS = "tfidf", "vectors"


def with_absolute_path(encoder: str) -> str:
    """A sentence model's folder as Ray's workers, and commands in other folders, can find it. Other names stay."""
    if encoder in (TFIDF, OWN_VECTORS):
        return encoder
    path = os.path.expanduser(encoder)
    return os.path.abspath(path) if os.path.isdir(path) else encoder
