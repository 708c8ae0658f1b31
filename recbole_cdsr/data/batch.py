"""What a model is given: sequences packed end to end, with no padding."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from recbole_cdsr.data.sampling import TrainingSampler
from recbole_cdsr.data.sequences import Catalogue, Sequences


@dataclass(frozen=True)
class Packing:
    """Where B non-empty sequences lie among T packed tokens."""

    lengths: Tensor

    @cached_property
    def rows(self) -> Tensor:
        """[T] the sequence of each token."""
        return torch.repeat_interleave(self.lengths)

    @cached_property
    def last(self) -> Tensor:
        """[B] each sequence's newest token."""
        return self.lengths.cumsum(0) - 1

    @cached_property
    def first(self) -> Tensor:
        """[B] each sequence's oldest token."""
        return self.last + 1 - self.lengths

    @cached_property
    def from_start(self) -> Tensor:
        """[T] how many tokens of its sequence come before each token."""
        return torch.arange(len(self.rows), device=self.lengths.device) - self.first[self.rows]

    @cached_property
    def from_end(self) -> Tensor:
        """[T] how many tokens of its sequence come after each token."""
        return self.lengths[self.rows] - 1 - self.from_start

    def padded(self, rows: Tensor | slice = slice(None)) -> tuple[Tensor, Tensor]:
        """[rows, longest] the token of each slot of a right-padded layout, and which slots are real."""
        lengths = self.lengths[rows, None]
        steps = torch.arange(int(lengths.max()), device=lengths.device)
        return self.first[rows, None] + steps.minimum(lengths - 1), steps < lengths


@dataclass(frozen=True)
class Stream:
    """Sequences drawn from a batch. Token `i` holds the batch's token `tokens[i]` and serves its position `slots[i]`.

    Only the batch's rows in `owners` have a sequence here.
    """

    tokens: Tensor
    slots: Tensor
    owners: Tensor
    packing: Packing

    def __len__(self) -> int:
        return len(self.tokens)


@dataclass(frozen=True)
class Histories:
    """B histories of T events in all, each oldest first."""

    items: Tensor  # [T]
    domains: Tensor  # [T]
    times: Tensor  # [T], in nanoseconds
    lengths: Tensor  # [B]
    users: Tensor  # [B], 0 for a history that is no stored user's
    types: Tensor | None = field(default=None, kw_only=True)  # [T], where the data set has event types

    @staticmethod
    def of(sequences: Sequences, catalogue: Catalogue) -> "Histories":
        domains = catalogue.item_domains[sequences.items]
        arrays = sequences.items, domains, sequences.times, sequences.lengths, sequences.users
        types = None if sequences.types is None else torch.from_numpy(sequences.types).long()
        return Histories(*(torch.from_numpy(array) for array in arrays), types=types)

    def __len__(self) -> int:
        return len(self.lengths)

    def to(self, device: torch.device) -> Self:
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        return replace(self, **{name: value.to(device) for name, value in values.items() if torch.is_tensor(value)})

    @cached_property
    def packing(self) -> Packing:
        return Packing(self.lengths)

    def domain_stream(self, domain: int) -> Stream:
        """The domain's events, each at its own position: the timestamp-guided alignment."""
        tokens = (self.domains == domain).nonzero().squeeze(1)
        return self._stream(tokens, tokens)

    def latest_of(self, domain: int) -> Tensor:
        """[T] for each position, the newest token of `domain_stream` at or before it in its sequence, or -1."""
        inside = (self.domains == domain).long()
        count = inside.cumsum(0)
        before_sequence = (count - inside)[self.packing.first][self.packing.rows]
        return torch.where(count > before_sequence, count - 1, -1)

    def _stream(self, tokens: Tensor, slots: Tensor) -> Stream:
        owners, lengths = self.packing.rows[slots].unique_consecutive(return_counts=True)
        return Stream(tokens, slots, owners, Packing(lengths))


@dataclass(frozen=True)
class TrainBatch(Histories):
    """Histories in which every position has the next event of a target type as its target."""

    targets: Tensor  # [T]
    target_domains: Tensor  # [T]
    sampler: TrainingSampler

    def task_stream(self, domain: int) -> Stream:
        """The task-guided alignment: each position whose target is in the domain holds the latest item of it."""
        latest = self.latest_of(domain)
        slots = ((self.target_domains == domain) & (latest >= 0)).nonzero().squeeze(1)
        return self._stream((self.domains == domain).nonzero().squeeze(1)[latest[slots]], slots)

    def coming_targets(self, count: int, same_domain: bool) -> tuple[Tensor, Tensor]:
        """[T, count] each position's target and those after it in its sequence, and which of them are real."""
        groups = self.packing.rows + len(self) * self.target_domains * same_domain
        groups, order = groups.sort(stable=True)
        packing, places = Packing(groups.unique_consecutive(return_counts=True)[1]), order.argsort()
        steps, later = torch.arange(count, device=order.device), packing.from_end[places, None]
        return self.targets[order[places[:, None] + steps.minimum(later)]], steps <= later

    def negatives(self, count: int, slots: Tensor | slice = slice(None), domains: Tensor | None = None) -> Tensor:
        """[slots, count] items that the user has not trained on, from each target's domain or from `domains`.

        They are 0 where there is none.
        """
        users = self.users[self.packing.rows[slots]]
        domains = self.target_domains[slots] if domains is None else domains
        drawn = self.sampler.sample(users.cpu().numpy(), domains.cpu().numpy(), count)
        return torch.from_numpy(drawn).to(self.items.device)
