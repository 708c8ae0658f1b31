"""What the models of one source and one target domain share. A run holds a tower for each domain as the target."""

from collections import defaultdict
from typing import Any, ClassVar, Literal

from torch import Tensor, nn

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.data.batch import Histories, TrainBatch
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.data.host import worked_out_once
from recbole_cdsr.model.base import NegativeSampling, VectorModel
from recbole_cdsr.model.encoders import SASEncoder, SASSettings
from recbole_cdsr.model.item_encoder import EventEncoder, ItemEncoder
from recbole_cdsr.model.losses import pair_loss, sampled_softmax


class SingleTargetSettings(SASSettings):
    loss_type: Literal["pair", "softmax"]
    """The next-item loss: SASRec's binary one, or a softmax over the target and its negatives."""
    train_neg_sample_args: NegativeSampling


def next_item_loss(
    settings: SingleTargetSettings, queries: Tensor, table: Tensor, batch: TrainBatch, slots: Tensor | slice
) -> Tensor:
    """The mean over these positions, of which each has a query."""
    loss = {"pair": pair_loss, "softmax": sampled_softmax}[settings.loss_type]
    negatives = settings.train_neg_sample_args.draw(batch, slots)
    return loss(queries, table, batch.targets[slots], negatives, temperature=1.0).mean()


@worked_out_once
def before_event_of(batch: Histories, domain: int) -> Tensor:
    """[T] marks the position before each of the domain's events, and the last of each sequence."""
    return (batch.domains.roll(-1) == domain) | (batch.packing.from_end == 0)


class Tower(nn.Module):
    """One item table, and an encoder for each of the two domains."""

    def __init__(self, settings: Any, dataset: CDSRDataset, max_length: int, target: int) -> None:
        super().__init__()
        self.settings = settings
        self.source = 1 - target
        self.target = target
        self.item_encoder = ItemEncoder(dataset, settings.embedding_size)
        self.events = EventEncoder(dataset, settings.embedding_size)
        self.source_encoder = SASEncoder(settings, max_length)
        self.target_encoder = SASEncoder(settings, max_length)
        self.source_encoder.position_embedding = self.target_encoder.position_embedding
        # The source has no loss of its own, so at first it is noise. It starts silent, and the tower as a SASRec.
        nn.init.zeros_(self.source_encoder.norm.get_parameter("weight"))

    def tables(self) -> Any:
        """What `forward` needs of all items."""
        return self.item_encoder()

    def forward(self, batch: Histories, tables: Any, positions: Tensor) -> Tensor:
        """[positions, d] the user vector at each of these positions, which `before_event_of` marks."""
        raise NotImplementedError

    def queries(self, histories: Histories, tables: Any) -> Tensor:
        return self(histories, tables, histories.packing.last)

    def item_vectors(self) -> Tensor:
        return self.item_encoder()

    def slots(self, batch: TrainBatch) -> Tensor:
        """The positions to train at. With event types, several may have one target."""
        return ((batch.target_domains == self.target) & before_event_of(batch, self.target)).nonzero().squeeze(1)

    def losses(self, batch: TrainBatch) -> dict[str, Tensor]:
        table = self.tables()
        slots = self.slots(batch)
        queries = self(batch, table, slots)
        return {"next_item": next_item_loss(self.settings, queries, table, batch, slots)}


class SingleTargetModel(VectorModel):
    Settings: ClassVar[type[Any]] = SingleTargetSettings
    Tower: ClassVar[type[Any]]
    """It has `target`, `tables`, `losses`, `queries` and `item_vectors`."""
    towers: Any  # a ModuleList, whose type cannot say what it holds
    domain_count = 2
    takes_text = scores_new_items = True

    def __init__(self, config: LayeredConfig, dataset: CDSRDataset) -> None:
        super().__init__(config, dataset)
        self.towers = nn.ModuleList(self.Tower(self.settings, dataset, self.max_seq_length, d) for d in range(2))

    def calculate_loss(self, batch: TrainBatch) -> dict[str, Tensor]:
        terms: dict[str, Any] = defaultdict(int)
        for domain in batch.target_domains.unique().tolist():
            for name, loss in self.towers[domain].losses(batch).items():
                terms[name] = terms[name] + loss
        return terms

    def query_vectors(self, histories: Histories, domain: int) -> Tensor:
        tower = self.towers[domain]
        return tower.queries(histories, self.once_per_evaluation(("tables", domain), tower.tables))

    def item_vectors(self, domain: int) -> Tensor:
        return self.towers[domain].item_vectors()[self.catalogue.span(domain)]
