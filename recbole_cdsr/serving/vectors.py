"""A run's item and query vectors, for a vector index."""

import logging
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recbole_cdsr.data.splits import NEVER
from recbole_cdsr.errors import CDSRError
from recbole_cdsr.model.base import VectorModel
from recbole_cdsr.ranking.pipeline import Pipeline
from recbole_cdsr.serving.histories import UserHistories

_UNBLENDED = (
    "These are the vectors of the model inside this %s run. Their dot products leave out its signals (%s), which "
    "change with each request and have no vectors, so they do not give the lists or the accuracy of recommend."
)

logger = logging.getLogger(__name__)


class Vectors:
    def __init__(self, pipeline: Pipeline) -> None:
        network = pipeline.network.scoring_model
        if not isinstance(network, VectorModel):
            raise CDSRError(f"{pipeline.model.name} has no vectors to export. Use recommend.")
        if pipeline.blend:
            signals = [name for name in pipeline.blend.signals if name != "model"]
            logger.warning(_UNBLENDED, pipeline.model.name, ", ".join(signals))
        self._pipeline, self._network = pipeline, network

    @torch.no_grad()
    def of_items(self, domains: list[int], at: int) -> pd.DataFrame:
        pipeline, frames = self._pipeline, []
        wanted = pipeline.network.has_vector | (not pipeline.config.protocol_rules.untrained_items_last)
        wanted &= pipeline.dataset.served_after != NEVER  # a vacant id
        for domain in domains:
            items = pipeline.network.item_ids[self._network.catalogue.span(domain)]
            rows = np.flatnonzero(wanted[items] & ~pipeline.rules.availability.is_delisted(items, at))
            ids = {"domain": pipeline.catalogue.domains[domain], "item_id": pipeline.catalogue.item_ids[items[rows]]}
            frames.append(_frame(ids, self._network.item_vectors(domain)[rows]))
        return pd.concat(frames, ignore_index=True)

    @torch.no_grad()
    def of_queries(self, users: UserHistories, batches: Iterable[slice], domains: list[int]) -> pd.DataFrame:
        pipeline, frames = self._pipeline, []
        for batch in batches:
            histories = users.batch(batch)
            for domain in domains:
                inputs, usable = pipeline.network.inputs(pipeline.requests(histories, domain).histories)
                if usable.any():
                    vectors = self._network.query_vectors(inputs, domain)
                else:
                    vectors = self._network.item_vectors(domain)[:0]
                ids = {"user_id": users.names[batch][usable], "domain": pipeline.catalogue.domains[domain]}
                frames.append(_frame(ids, vectors))
        return pd.concat(frames, ignore_index=True)


def _frame(ids: dict[str, Any], vectors: Tensor) -> pd.DataFrame:
    values = pd.DataFrame(vectors.detach().cpu().numpy()).add_prefix("v")
    return pd.concat([pd.DataFrame(ids, index=values.index, dtype="str"), values], axis=1)
