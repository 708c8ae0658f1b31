"""ABXI: Invariant Interest Adaptation for Task-Guided Cross-Domain Sequential Recommendation (WWW 2025).

Stream 0 is the paper's X, the merged sequence. Stream 1 + D is domain D's.
"""

from typing import ClassVar, Literal

import torch
from torch import Tensor, nn

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.config.settings import Natural, Positive
from recbole_cdsr.data.batch import Histories, Packing, Stream, TrainBatch
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.data.host import worked_out_once
from recbole_cdsr.model.attention import Attention
from recbole_cdsr.model.base import AttentionSettings, NegativeSampling, VectorModel, initialise_normal
from recbole_cdsr.model.item_encoder import EventEncoder, ItemEncoder
from recbole_cdsr.model.kernels import Dropout, Linear, rounded_up, swish_gate
from recbole_cdsr.model.losses import Negatives, mean_per_user, sampled_softmax

Rank = Natural | Literal["proj"]


class ABXISettings(AttentionSettings):
    domain_rank: Rank
    """r_d, at most half the width. 0 removes the dLoRAs, and `proj` puts projectors in their place."""
    invariant_rank: Rank
    """r_i, likewise for the iLoRAs."""
    domain_projectors: bool
    """Proj_A, Proj_B and so on (Eq. 4)."""
    invariant_projector: bool
    """Proj_i (Eq. 5)."""
    shared_encoder: bool
    """Off, each stream has an encoder of its own."""
    alignment: Literal["task", "timestamp"]
    """How the domains' streams line up with the merged one in training."""
    temperature: Positive
    """τ (Eq. 7)."""
    train_neg_sample_args: NegativeSampling
    loss_average: Literal["user", "target"]
    """`user` is Eq. 8. `target` weighs all targets alike."""


class SwiGLU(nn.Module):
    """Eq. 3. Its dropout is applied where its output is added."""

    def __init__(self, width: int) -> None:
        super().__init__()
        inner = max(8, width // 3 * 8)
        self.w1, self.w2 = Linear(width, inner, bias=False), Linear(width, inner, bias=False)
        self.w3 = Linear(inner, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        rows = rounded_up(x)  # once here spares each product a copy
        result = self.w3(swish_gate(self.w1(rows), self.w2(rows)))
        return result if rows is x else result[: len(x)]


class LoRA(nn.Module):
    """Eq. 1."""

    def __init__(self, width: int, rank: int) -> None:
        super().__init__()
        self.down, self.up = Linear(width, rank, bias=False), Linear(rank, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.up(self.down(x))


def _adapter(width: int, rank: Rank) -> nn.Module | None:
    if rank == "proj":
        return SwiGLU(width)
    return LoRA(width, min(rank, max(1, width // 2))) if rank else None


class Residual(nn.Module):
    """LN(x + Drop(shared(x)) + Drop(own(x))), the form of Eq. 2, 4 and 5. Either branch may be absent."""

    def __init__(self, settings: ABXISettings, own: nn.Module | None) -> None:
        super().__init__()
        self.own, self.dropout, self.norm = own, Dropout(settings.dropout_prob), nn.LayerNorm(settings.embedding_size)

    def forward(self, x: Tensor, shared: nn.Module | None = None) -> Tensor:
        total = x
        for branch in (shared, self.own):
            if branch is not None:
                total = self.dropout.added_to(total, branch(x))
        return self.norm(total)


class Block(nn.Module):
    """Eq. 2. The streams share attention and the feed-forward network, and each has its own dLoRA."""

    def __init__(self, settings: ABXISettings, streams: int) -> None:
        super().__init__()
        width, copies = settings.embedding_size, range(1 if settings.shared_encoder else streams)
        self.attention = nn.ModuleList(Attention(width, settings.n_heads, settings.attn_dropout_prob) for _ in copies)
        self.norm = nn.ModuleList(nn.LayerNorm(width) for _ in copies)
        self.feed_forward = nn.ModuleList(SwiGLU(width) for _ in copies)
        self.dlora = nn.ModuleList(Residual(settings, _adapter(width, settings.domain_rank)) for _ in range(streams))
        self.dropout = Dropout(settings.dropout_prob)

    def forward(self, x: Tensor, packing: Packing, stream: int, last_only: bool) -> Tensor:
        copy = stream % len(self.attention)
        queries = x.index_select(0, packing.last) if last_only else x
        hidden = self.norm[copy](self.dropout.added_to(queries, self.attention[copy](queries, x, packing, last_only)))
        return self.dlora[stream](hidden, self.feed_forward[copy])


@worked_out_once
def _aligned(batch: TrainBatch, domain: int, alignment: str) -> tuple[Stream, Tensor]:
    """The domain's stream, and its tokens whose target is in the domain. Under task alignment that is all of them."""
    stream = batch.task_stream(domain) if alignment == "task" else batch.domain_stream(domain)
    return stream, (batch.target_domains[stream.slots] == domain).nonzero().squeeze(1)


class ABXI(VectorModel):
    Settings: ClassVar[type[ABXISettings]] = ABXISettings
    takes_text = scores_new_items = thread_safe = mergeable = True

    def __init__(self, config: LayeredConfig, dataset: CDSRDataset, smoothing: nn.Module | None = None) -> None:
        super().__init__(config, dataset)
        settings, width, domains = self.settings, self.settings.embedding_size, range(self.n_domains)
        self.item_encoder = ItemEncoder(dataset, width, smoothing)
        self.events = EventEncoder(dataset, width)
        self.position_embedding = nn.Embedding(self.max_seq_length, width)
        self.dropout = Dropout(settings.dropout_prob)
        self.blocks = nn.ModuleList(Block(settings, 1 + self.n_domains) for _ in range(settings.n_layers))
        self.projectors = nn.ModuleList(
            Residual(settings, SwiGLU(width) if settings.domain_projectors else None) for _ in domains
        )
        self.invariant_projector = SwiGLU(width) if settings.invariant_projector else None
        self.ilora = nn.ModuleList(Residual(settings, _adapter(width, settings.invariant_rank)) for _ in domains)
        initialise_normal(self)
        for module in self.modules():
            if isinstance(module, LoRA):
                nn.init.zeros_(module.up.weight)

    def encode(self, vectors: Tensor, packing: Packing, stream: int, last_only: bool = False) -> Tensor:
        """H^enc [T, d] from a stream's item vectors [T, d], or [B, d] for its last tokens."""
        hidden = self.dropout(vectors + self.position_embedding(packing.from_end))
        for block in self.blocks:
            hidden = block(hidden, packing, stream, last_only and block is self.blocks[-1])
        return hidden

    def forward(self, batch: TrainBatch, table: Tensor) -> Tensor:
        """H^rec [T, d]: each position's representation for its target's domain (Eq. 6)."""
        vectors = self.events(batch, table)
        merged = self.encode(vectors, batch.packing, 0)
        aimed = [batch.aimed_at(domain) for domain in range(self.n_domains)]
        by_domain = merged.index_select(0, torch.cat(aimed)).split([len(slots) for slots in aimed])
        slots = [*aimed]
        parts = [
            ilora(own, self.invariant_projector) for ilora, own in zip(self.ilora, by_domain, strict=True)
        ]  # Eq. 5
        for domain in range(self.n_domains):
            stream, served = _aligned(batch, domain, self.settings.alignment)
            if stream:
                specific = self._specific(vectors.index_select(0, stream.tokens), stream, domain)
                slots.append(stream.slots[served])
                parts.append(specific if len(served) == len(stream) else specific.index_select(0, served))
        return torch.zeros_like(merged).index_add_(0, torch.cat(slots), torch.cat(parts))

    def _specific(self, vectors: Tensor, stream: Stream, domain: int, last_only: bool = False) -> Tensor:
        """Eq. 4."""
        return self.projectors[domain](self.encode(vectors, stream.packing, 1 + domain, last_only))

    def target_losses(self, batch: TrainBatch, queries: Tensor, table: Tensor, negatives: Negatives) -> Tensor:
        """[T] Eq. 7."""
        return sampled_softmax(queries, table, batch.targets, negatives, self.settings.temperature)

    def calculate_loss(self, batch: TrainBatch) -> Tensor:
        table, settings = self.item_encoder(), self.settings
        negatives = settings.train_neg_sample_args.draw(batch)
        losses = self.target_losses(batch, self(batch, table), table, negatives)
        return mean_per_user(losses, batch, self.n_domains) if settings.loss_average == "user" else losses.mean()

    def loss_divisor(self, batch: TrainBatch) -> float:
        return len(batch if self.settings.loss_average == "user" else batch.items)

    def query_vectors(self, histories: Histories, domain: int) -> Tensor:
        table = self.once_per_evaluation("table", self.item_encoder)
        vectors = self.events(histories, table)
        merged = self.encode(vectors, histories.packing, 0, last_only=True)
        queries = self.ilora[domain](merged, self.invariant_projector)
        if stream := histories.domain_stream(domain):
            vectors = vectors.index_select(0, stream.tokens)
            queries = queries.index_add(0, stream.owners, self._specific(vectors, stream, domain, last_only=True))
        return queries

    def item_vectors(self, domain: int) -> Tensor:
        return self.once_per_evaluation("table", self.item_encoder)[self.catalogue.span(domain)]
