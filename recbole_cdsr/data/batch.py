"""What a model is given: sequences packed end to end, with no padding."""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from recbole_cdsr.data.host import OnHost, moved, worked_out_once
from recbole_cdsr.data.negatives.shared import Groups, SharedNegatives, drawn_for, grouped
from recbole_cdsr.data.negatives.training import TrainingSampler
from recbole_cdsr.data.sequences import Catalogue, Sequences


@dataclass(frozen=True)
class Packing(OnHost):
    """Where B non-empty sequences lie among T packed tokens."""

    lengths: Tensor

    @property
    @worked_out_once
    def rows(self) -> Tensor:
        """[T] the sequence of each token."""
        return torch.repeat_interleave(self.lengths)

    @property
    @worked_out_once
    def last(self) -> Tensor:
        """[B] each sequence's newest token."""
        return self.lengths.cumsum(0) - 1

    @property
    @worked_out_once
    def first(self) -> Tensor:
        """[B] each sequence's oldest token."""
        return self.last + 1 - self.lengths

    @property
    @worked_out_once
    def from_start(self) -> Tensor:
        """[T] how many tokens of its sequence come before each token."""
        return torch.arange(len(self.rows), device=self.lengths.device) - self.first[self.rows]

    @property
    @worked_out_once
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
class Histories(OnHost):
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

    @property
    @worked_out_once
    def packing(self) -> Packing:
        return Packing(self.lengths)

    @worked_out_once
    def domain_stream(self, domain: int) -> Stream:
        """The domain's events, each at its own position: the timestamp-guided alignment."""
        tokens = (self.domains == domain).nonzero().squeeze(1)
        return self._stream(tokens, tokens)

    @worked_out_once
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

    def halves(self) -> list["TrainBatch"]:
        """Of two or more sequences: those before and those after the middle token."""
        row = min(max(int(self.packing.rows[len(self.items) // 2]), 1), len(self) - 1)
        token = int(self.packing.first[row])
        cuts = dict.fromkeys(("items", "domains", "times", "types", "targets", "target_domains"), token)
        parts = {
            name: values.tensor_split([cut])
            for name, cut in (cuts | {"lengths": row, "users": row}).items()
            if (values := getattr(self, name)) is not None
        }
        return [replace(self, **{name: both[side] for name, both in parts.items()}) for side in (0, 1)]

    @worked_out_once
    def aimed_at(self, domain: int) -> Tensor:
        """The positions whose target is in the domain."""
        return (self.target_domains == domain).nonzero().squeeze(1)

    @worked_out_once
    def task_stream(self, domain: int) -> Stream:
        """The task-guided alignment: each position whose target is in the domain holds the latest item of it."""
        latest = self.latest_of(domain)
        slots = ((self.target_domains == domain) & (latest >= 0)).nonzero().squeeze(1)
        return self._stream((self.domains == domain).nonzero().squeeze(1)[latest[slots]], slots)

    @worked_out_once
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
        users, domains = self._askers(slots, domains)
        if users.is_cpu:
            return torch.from_numpy(self.sampler.sample(users.numpy(), domains.numpy(), count))
        return self.sampler.sample_on_device(users, domains, count)

    def shared_negatives(
        self, count: int, shared_by: int, slots: Tensor | slice = slice(None), domains: Tensor | None = None
    ) -> SharedNegatives:
        """As `negatives`, but so many positions share each draw, less the items that each one's user has trained on."""
        for_all = isinstance(slots, slice) and slots == slice(None) and domains is None
        groups = self._all_groups(shared_by) if for_all else self._groups(shared_by, slots, domains)
        return drawn_for(groups, self.sampler.catalogue, count)

    def _askers(self, slots: Tensor | slice, domains: Tensor | None) -> tuple[Tensor, Tensor]:
        return self.users[self.packing.rows[slots]], self.target_domains[slots] if domains is None else domains

    def _groups(self, size: int, slots: Tensor | slice, domains: Tensor | None) -> Groups:
        users, domains = self._askers(slots, domains)
        return moved(grouped(self.sampler, users.cpu().numpy(), domains.cpu().numpy(), size), users.device)

    @worked_out_once
    def _all_groups(self, size: int) -> Groups:
        return self._groups(size, slice(None), None)
