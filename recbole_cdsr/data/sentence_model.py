"""A sentence-transformers model, which is an optional dependency."""

import numpy as np
import torch

from recbole_cdsr.config.text_encoder import TFIDF
from recbole_cdsr.errors import CDSRError, option

Device = torch.device | str


class SentenceModel:
    def __init__(self, name: str, device: Device) -> None:
        try:
            from sentence_transformers import SentenceTransformer
        except ImportError:
            raise CDSRError(
                f"{option('text_encoder', name)} names a sentence model, which needs: pip install "
                f"sentence-transformers. The built-in encoder is {TFIDF}."
            ) from None
        try:
            # Left to itself, it would take the first GPU.
            self._model = SentenceTransformer(name, device=str(device))
        except (OSError, ValueError) as error:
            cause = str(error).partition("\n")[0]
            raise CDSRError(f"Cannot load the sentence model '{name}': {cause}") from None

    def features(self, texts: list[str]) -> np.ndarray:
        return self._model.encode(texts, normalize_embeddings=True, show_progress_bar=False)
