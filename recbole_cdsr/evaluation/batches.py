"""RecBole's DataLoader for held-out targets."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from recbole.config import Config
from recbole.data.dataloader.abstract_dataloader import AbstractDataLoader

from recbole_cdsr.data.dataloader import batch_size_for
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.data.negatives.evaluation import SampledCandidates
from recbole_cdsr.data.sequences import Sequences, members
from recbole_cdsr.data.targets import Targets
from recbole_cdsr.datasets.sorting import starts_of_runs
from recbole_cdsr.ranking.candidates import Candidates
from recbole_cdsr.ranking.pipeline import Pipeline
from recbole_cdsr.ranking.request import HISTORY_REACH, Requests


def negative_count(config: Config) -> int | None:
    """For each held-out target. None where whole domains are ranked."""
    mode = config["eval_args"]["mode"]
    return None if mode == "full" else int(mode.removeprefix("uni"))


@dataclass(frozen=True)
class EvalBatch:
    """Targets of one domain."""

    domain: int
    indices: np.ndarray  # among the loader's targets
    histories: Sequences
    times: np.ndarray  # of the requests
    candidates: Candidates
    columns: np.ndarray  # of the targets, among the candidates
    is_new_request: np.ndarray
    """False for a target whose request is that of the target before, as in one order or one refreshed list."""

    def requests(self, pipeline: Pipeline) -> Requests:
        return pipeline.requests(self.histories, self.domain, self.times, candidates=self.candidates)

    @property
    def first_lines(self) -> np.ndarray:
        """Each distinct request's first target."""
        return np.flatnonzero(self.is_new_request)

    def lines_of(self, requests: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The targets of some of the distinct requests, and which of those each belongs to."""
        bounds = np.append(self.first_lines, len(self.indices))
        owners, lines = members(bounds[requests], bounds[requests + 1])
        return lines, owners


class EvalDataLoader(AbstractDataLoader):
    """Each target once, with its history and its candidates."""

    def __init__(
        self,
        config: Config,
        dataset: CDSRDataset,
        targets: Targets,
        *,
        by_time: bool = True,
        scores_whole_domains: bool = True,
        sampled: bool = True,
    ) -> None:
        """Signals carry their counts forward, and so are quickest `by_time`. Otherwise histories of like length go
        together, which keeps attention's padded layout small.

        Unless the model `scores_whole_domains`, a batch leaves room for the scores of its candidates alone.
        Unless `sampled`, those are the whole domain in any mode.
        """
        self.targets = targets
        count = negative_count(config) if sampled else None
        # A target has one sample, however fresh its list is. What a refreshed list lacks of it comes last.
        self._live = targets.with_live_events()
        self._sampled = SampledCandidates(dataset, self._live, count, config["eval_args"]["seed"]) if count else None
        order = np.argsort(targets.times if by_time else targets.history_lengths, kind="stable")
        size = batch_size_for(config, dataset, None if scores_whole_domains else count)
        self._groups = []
        for domain in range(len(dataset.catalogue.domains)):
            of_domain = order[targets.domains[order] == domain]
            self._groups += [of_domain[start : start + size] for start in range(0, len(of_domain), size)]
        self.sample_size = len(self._groups)
        super().__init__(config, dataset, None)

    def _init_batch_size_and_step(self) -> None:
        self.step = 1  # an index stands for a whole group

    def of_domain(self, domain: int) -> Iterator[EvalBatch]:
        for number, indices in enumerate(self._groups):
            if self.targets.domains[indices[0]] == domain:
                yield self.collate_fn([number])

    def collate_fn(self, index: list[int]) -> EvalBatch:
        indices = self._groups[index[0]]
        targets = self.targets.take(indices)
        domain = int(targets.domains[0])
        span = self._dataset.catalogue.span(domain)
        reach = max(self.config["MAX_ITEM_LIST_LENGTH"], HISTORY_REACH)
        histories = self.targets.histories(indices, reach)
        columns = targets.items - span.start
        if not self._sampled:
            # Each sequence has positions of its own, so the end of a history tells the user too.
            is_new_request = starts_of_runs(targets.history_ends) | starts_of_runs(targets.times)
            return EvalBatch(domain, indices, histories, targets.times, Candidates(span), columns, is_new_request)
        live_histories = histories if self._live is self.targets else self._live.histories(indices, reach)
        sample = self._sampled(domain, indices, live_histories)
        columns = (sample == columns[:, None]).argmax(1)
        is_new_request = np.ones(len(indices), dtype=bool)  # each target has a sample of its own
        return EvalBatch(domain, indices, histories, targets.times, Candidates(span, sample), columns, is_new_request)
