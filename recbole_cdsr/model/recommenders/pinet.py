"""π-Net: A Parallel Information-sharing Network for Shared-account Cross-domain Sequential Recommendations (2019).

It departs from its authors' code (mamuyang/PINet) in these ways:

- Every position is a training example for its target's domain, and an empty history gives zero states.
- The candidate state has member weights of its own, which their code declares and does not use.
"""

from torch import Tensor

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.config.settings import Count
from recbole_cdsr.data.batch import Histories, TrainBatch
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.model.base import VectorModel
from recbole_cdsr.model.families.behaviour_flow import BehaviourFlowModel, BehaviourFlowSettings


class PiNetSettings(BehaviourFlowSettings):
    members: Count
    """K, the number of people assumed to share an account."""


class PiNet(VectorModel, BehaviourFlowModel):
    Settings = PiNetSettings

    def __init__(self, config: LayeredConfig, dataset: CDSRDataset) -> None:
        super().__init__(config, dataset, config.model_settings.members)

    def calculate_loss(self, batch: TrainBatch) -> Tensor:
        wanted = {domain: batch.aimed_at(domain) for domain in range(2)}
        first, second = (
            self.heads.loss(states, batch.targets[wanted[domain]], domain) / max(1, len(states))
            for domain, states in self(batch, self.item_encoder(), wanted).items()
        )
        return first + second

    def query_vectors(self, histories: Histories, domain: int) -> Tensor:
        table = self.once_per_evaluation("table", self.item_encoder)
        return self.heads.queries(self(histories, table, {domain: histories.packing.last})[domain])

    def item_vectors(self, domain: int) -> Tensor:
        return self.heads.item_vectors(domain)
