"""What C2DSR and CA-CDSR share: an encoder for the merged sequence, and an encoder and a head for each domain."""

from collections.abc import Callable

from torch import Tensor, nn

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.data.batch import Histories, Stream, TrainBatch
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.model.base import VectorModel
from recbole_cdsr.model.heads import Heads
from recbole_cdsr.model.item_encoder import EventEncoder


class DualStreamModel(VectorModel):
    """Its settings include SoftmaxSettings."""

    takes_text = True

    def __init__(
        self, config: LayeredConfig, dataset: CDSRDataset, encoder: Callable[[], nn.Module], bias: bool
    ) -> None:
        super().__init__(config, dataset)
        self.events = EventEncoder(dataset, self.settings.embedding_size)
        self.merged_encoder = encoder()
        self.domain_encoders = nn.ModuleList(encoder() for _ in range(self.n_domains))
        self.heads = Heads(self.catalogue, self.settings.embedding_size, bias, self.settings)

    def input_tables(self) -> tuple[Tensor, Tensor]:
        """The item vectors that the merged encoder reads, and those that the domains' encoders read."""
        raise NotImplementedError

    def forward(
        self, batch: TrainBatch, merged_table: Tensor, local_table: Tensor
    ) -> tuple[Tensor, list[tuple[Stream, Tensor]]]:
        """The merged states [T, d], and each domain's states at its items that have a successor in the domain.

        That successor is the target at the stream's slot.
        """
        merged = self.merged_encoder(self.events(batch, merged_table), batch.packing)
        vectors = self.events(batch, local_table)
        local = []
        for domain, encoder in enumerate(self.domain_encoders):
            stream = batch.task_stream(domain)
            states = encoder(vectors.index_select(0, stream.tokens), stream.packing)
            local.append((stream, states))
        return merged, local

    def query_vectors(self, histories: Histories, domain: int) -> Tensor:
        merged_table, local_table = self.once_per_evaluation("tables", self.input_tables)
        queries = self.merged_encoder(self.events(histories, merged_table), histories.packing, last_only=True)
        stream = histories.domain_stream(domain)
        vectors = self.events(histories, local_table).index_select(0, stream.tokens)
        local = self.domain_encoders[domain](vectors, stream.packing, last_only=True)
        return self.heads.queries(queries.index_add(0, stream.owners, local))

    def item_vectors(self, domain: int) -> Tensor:
        return self.heads.item_vectors(domain)
