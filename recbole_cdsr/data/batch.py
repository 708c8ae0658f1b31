"""What a model is given: sequences packed end to end, with no padding."""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from recbole_cdsr.data.host import OnHost, moved, worked_out_once
from recbole_cdsr.data.negatives.shared import Groups, SharedNegatives, drawn_for, grouped
from recbole_cdsr.data.negatives.training import TrainingSampler
from recbole_cdsr.data.sequences import Catalogue, Sequences

_PER_TOKEN = ("items", "domains", "times", "types", "targets", "target_domains")
_PER_SEQUENCE = ("lengths", "users")


@dataclass(frozen=True)
class Packing(OnHost):
    """Where B non-empty sequences lie among T packed tokens.

    The sequences `a b c` and `d e` are packed as the five tokens `a b c d e`:

    >>> packing = Packing(lengths=torch.tensor([3, 2]))
    >>> packing.rows
    tensor([0, 0, 0, 1, 1])
    >>> packing.first, packing.last
    (tensor([0, 3]), tensor([2, 4]))
    >>> packing.from_start, packing.from_end
    (tensor([0, 1, 2, 0, 1]), tensor([2, 1, 0, 1, 0]))

    A padded layout fills a short row with its last token, and marks that slot as not real:

    >>> tokens, real = packing.padded()
    >>> tokens.tolist()
    [[0, 1, 2], [3, 4, 4]]
    >>> real.tolist()
    [[True, True, True], [True, True, False]]
    """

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
        return self.last.index_select(0, self.rows) - torch.arange(len(self.rows), device=self.lengths.device)

    def padded(self, rows: Tensor | slice = slice(None)) -> tuple[Tensor, Tensor]:
        """[rows, longest] the token of each slot of a right-padded layout, and which slots are real."""
        lengths = self.lengths[rows, None]
        steps = torch.arange(int(lengths.max()), device=lengths.device)
        tokens = self.first[rows, None] + steps.minimum(lengths - 1)
        return tokens, steps < lengths


@dataclass(frozen=True)
class Stream:
    """Sequences drawn from a batch. Token `i` holds the batch's token `tokens[i]` and serves its position `slots[i]`.

    Only the batch's rows in `owners` have a sequence here. `domain_stream` and `task_stream` have examples.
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
        return Histories(
            items=torch.from_numpy(sequences.items),
            domains=torch.from_numpy(catalogue.item_domains[sequences.items]),
            times=torch.from_numpy(sequences.times),
            lengths=torch.from_numpy(sequences.lengths),
            users=torch.from_numpy(sequences.users),
            types=None if sequences.types is None else torch.from_numpy(sequences.types).long(),
        )

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    @worked_out_once
    def packing(self) -> Packing:
        return Packing(self.lengths)

    @worked_out_once
    def domain_stream(self, domain: int) -> Stream:
        """The domain's events, each at its own position: the timestamp-guided alignment.

        Of the histories `book film book`, `film` and `film book`, the first and the last have books (domain 0):

        >>> domains = torch.tensor([0, 1, 0, 1, 1, 0])
        >>> histories = Histories(items=None, domains=domains, times=None, lengths=torch.tensor([3, 1, 2]), users=None)
        >>> books = histories.domain_stream(0)
        >>> books.tokens, books.owners, books.packing.lengths
        (tensor([0, 2, 5]), tensor([0, 2]), tensor([2, 1]))
        >>> histories.latest_of(0)
        tensor([ 0,  0,  1, -1, -1,  2])
        """
        tokens = _where(self.domains == domain)
        return self._stream(tokens, slots=tokens)

    @worked_out_once
    def latest_of(self, domain: int) -> Tensor:
        """[T] for each position, the newest token of `domain_stream` at or before it in its sequence, or -1."""
        in_domain = (self.domains == domain).long()
        so_far = in_domain.cumsum(0)
        before_token = so_far - in_domain
        before_sequence = before_token[self.packing.first][self.packing.rows]
        return torch.where(so_far > before_sequence, so_far - 1, -1)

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
        middle_row = int(self.packing.rows[len(self.items) // 2])
        row = min(max(middle_row, 1), len(self) - 1)  # so that neither half is empty
        token = int(self.packing.first[row])
        return [self._part(slice(row), slice(token)), self._part(slice(row, None), slice(token, None))]

    def _part(self, rows: slice, tokens: slice) -> "TrainBatch":
        columns = {name: getattr(self, name)[rows] for name in _PER_SEQUENCE}
        for name in _PER_TOKEN:
            if (column := getattr(self, name)) is not None:
                columns[name] = column[tokens]
        return replace(self, **columns)

    @worked_out_once
    def aimed_at(self, domain: int) -> Tensor:
        """The positions whose target is in the domain."""
        return _where(self.target_domains == domain)

    @worked_out_once
    def task_stream(self, domain: int) -> Stream:
        """The task-guided alignment: each position whose target is in the domain holds the latest item of it.

        The events `book film book book` give three positions, of which the last two have a book (domain 0) as their
        target. The film's position holds the book before it:

        >>> unused = dict.fromkeys(["items", "times", "users", "targets", "sampler"])
        >>> domains = torch.tensor([0, 1, 0, 0])
        >>> batch = TrainBatch(domains=domains[:-1], target_domains=domains[1:], lengths=torch.tensor([3]), **unused)
        >>> books = batch.task_stream(0)
        >>> books.slots, books.tokens
        (tensor([1, 2]), tensor([0, 2]))
        """
        latest = self.latest_of(domain)
        slots = _where((self.target_domains == domain) & (latest >= 0))
        domain_tokens = _where(self.domains == domain)
        return self._stream(domain_tokens[latest[slots]], slots)

    @worked_out_once
    def coming_targets(self, count: int, same_domain: bool) -> tuple[Tensor, Tensor]:
        """[T, count] each position's target and those after it in its sequence, and which of them are real."""
        groups = self.packing.rows
        if same_domain:
            groups = groups + len(self) * self.target_domains
        # Sorted by group, a position's coming targets directly follow its own.
        groups, order = groups.sort(stable=True)
        sorted_places = order.argsort()
        group_sizes = groups.unique_consecutive(return_counts=True)[1]
        remaining = Packing(group_sizes).from_end[sorted_places, None]
        steps = torch.arange(count, device=order.device)
        positions = order[sorted_places[:, None] + steps.minimum(remaining)]
        return self.targets[positions], steps <= remaining

    def negatives(self, count: int, slots: Tensor | slice = slice(None), domains: Tensor | None = None) -> Tensor:
        """[slots, count] items that the user has not trained on, from each target's domain or from `domains`.

        They are 0 where there is none.
        """
        users, domains = self._users_and_domains(slots, domains)
        if users.is_cpu:
            return torch.from_numpy(self.sampler.sample(users.numpy(), domains.numpy(), count))
        return self.sampler.sample_on_device(users, domains, count)

    def shared_negatives(
        self, count: int, shared_by: int, slots: Tensor | slice = slice(None), domains: Tensor | None = None
    ) -> SharedNegatives:
        """As `negatives`, but so many positions share each draw, less the items that each one's user has trained on."""
        takes_all_slots = isinstance(slots, slice) and slots == slice(None)
        if takes_all_slots and domains is None:
            groups = self._all_groups(shared_by)
        else:
            groups = self._groups(shared_by, slots, domains)
        return drawn_for(groups, self.sampler.catalogue, count)

    def _users_and_domains(self, slots: Tensor | slice, domains: Tensor | None) -> tuple[Tensor, Tensor]:
        """For each of these positions, its user and the domain to draw its negatives from."""
        if domains is None:
            domains = self.target_domains[slots]
        return self.users[self.packing.rows[slots]], domains

    def _groups(self, size: int, slots: Tensor | slice, domains: Tensor | None) -> Groups:
        users, domains = self._users_and_domains(slots, domains)
        groups = grouped(self.sampler, users.cpu().numpy(), domains.cpu().numpy(), size)
        return moved(groups, users.device)

    @worked_out_once
    def _all_groups(self, size: int) -> Groups:
        return self._groups(size, slice(None), None)


def _where(mask: Tensor) -> Tensor:
    return mask.nonzero().squeeze(1)
