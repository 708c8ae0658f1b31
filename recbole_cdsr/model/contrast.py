"""A contrastive loss among the members of a batch."""

import torch
import torch.nn.functional as F
from torch import Tensor


def supervised_contrast(vectors: Tensor, labels: Tensor, temperature: float) -> Tensor:
    """Cosine InfoNCE of each vector against all others, where those with its label are its positives.

    It is the mean over the vectors that have a positive, and zero if none has.
    """
    others = ~torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    positive = (labels[:, None] == labels) & others
    anchors, units = positive.any(1), F.normalize(vectors, dim=1)
    logits, positive = units[anchors] @ units.T / temperature, positive[anchors]
    losses = logits.masked_fill(~others[anchors], -torch.inf).logsumexp(1) - (logits * positive).sum(1) / positive.sum(
        1
    )
    return losses.sum() / max(1, len(losses))
