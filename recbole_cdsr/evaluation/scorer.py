"""The one path from histories to scores, which evaluation and recommendation share."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.data.batch import Histories
from recbole_cdsr.data.candidates import Candidates
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.data.sequences import Sequences
from recbole_cdsr.evaluation.model_scores import ModelScores, has_vectors
from recbole_cdsr.model.base import CDSRModel
from recbole_cdsr.model.growth import carried_over
from recbole_cdsr.signals.base import Requests
from recbole_cdsr.signals.clock import Clock
from recbole_cdsr.signals.live import Live, SignalState

_BELOW_ANY_SCORE = -1e12


class Scorer:
    """`model` was built on `dataset.learned`. Histories and scores are in the ids of `dataset`."""

    def __init__(
        self, config: LayeredConfig, dataset: CDSRDataset, model: CDSRModel, serving: bool = False, blended: bool = True
    ) -> None:
        """In `serving`, no event is held out any more. Unless `blended`, a trained model stands alone."""
        self.config, self.dataset, self.model, self.catalogue = config, dataset, model, dataset.catalogue
        self.device, self._untrained_last = config["device"], serving or config["protocol"] > 1
        self._in_time = serving or dataset.in_time
        reads_new_items = model.scores_new_items and dataset.model_reads_text
        self._grows = reads_new_items and dataset.in_time
        self.known_to_model = known = dataset.popularity > 0
        """For each item id. The others come last, unless signals know them."""
        if reads_new_items:
            self.known_to_model = known = known | dataset.has_text_vector
        self.live = None
        if model.live_list or (blended and config["blend"]):
            state = model.signal_state or SignalState.unfitted(dataset, config["blend"], not model.live_list)
            if model.live_list or state.signals:
                self.live = Live(dataset, state, self._in_time)
                known = known | dataset.has_text_vector if "text" in state.signals else known
        spans = [self.catalogue.span(domain) for domain in range(len(self.catalogue.domains))]
        self._known = known
        self._untrained = [np.flatnonzero(~known[span]) + span.start for span in spans]
        marks = self._grows | (dataset.learned_ids[1] > 0), dataset.popularity > 0, self.known_to_model
        self._of_model = [
            ModelScores(domain, *(self._tensor(each[span]) for each in marks)) for domain, span in enumerate(spans)
        ]

    @property
    @torch.no_grad()
    def network(self) -> CDSRModel:
        """The model that scores. One that can read new items has them added, where it was built on the past alone."""
        if self.model.training:
            self.model.eval()
        if not self._grows:
            return self.model
        ids = self.dataset.ids_of_learned
        return self.model.once_per_evaluation("grown", lambda: carried_over(self.model, self.config, self.dataset, ids))

    @property
    def network_ids(self) -> np.ndarray:
        """The data set's id of each of the network's item ids."""
        return np.arange(self.catalogue.n_items) if self._grows else self.dataset.ids_of_learned

    @property
    def scores_whole_domains(self) -> bool:
        """Whether it does so even to score a few candidates."""
        return not (has_vectors(self.model) or self.model.live_list)

    @property
    def clock(self) -> Clock | None:
        """None unless scores depend on the request's time."""
        return self.live.state.clock if self.live else None

    def present(self, histories: Sequences) -> np.ndarray:
        """For each history, the first moment at which its events and all those of the data set count."""
        if not len(histories.times) or histories.times.max() < self.now:
            return np.full(len(histories), self.now)
        latest = np.zeros(len(histories), dtype=np.int64)
        np.maximum.at(latest, histories.rows, histories.times)
        return np.maximum(self._after(latest), self.now)

    @cached_property
    def now(self) -> int:
        """A run without a clock has no trends for a stray date to disturb."""
        return int(self._after(np.array(self.dataset.last_time if self.clock else self.dataset.sequences.times.max())))

    def _after(self, times: np.ndarray) -> np.ndarray:
        return self.clock.after(times) if self.clock else times + 1

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def _shown(self, histories: Sequences, domain: int) -> Sequences:
        return histories.in_domain(self.catalogue, domain) if self.config["history"] == "own_domain" else histories

    def inputs(self, histories: Sequences, domain: int) -> tuple[Histories, np.ndarray]:
        """What the model sees of each history that has anything usable, and which histories those are."""
        histories = self._shown(histories, domain).latest(self.config["MAX_ITEM_LIST_LENGTH"])
        if self._grows:
            histories = histories.keep(self.known_to_model[histories.items])
        elif self.dataset.in_time:
            users, items = self.dataset.learned_ids
            histories = replace(histories, users=users[histories.users], items=items[histories.items])
            known_user = self.model.takes_new_histories | (histories.users > 0)
            histories = histories.keep((histories.items > 0) & known_user[histories.rows])
        usable = histories.lengths > 0
        if not usable.all():
            histories = histories.take(np.flatnonzero(usable))
        return Histories.of(histories, self.network.catalogue).to(self.device), usable

    def requests(
        self,
        histories: Sequences,
        domain: int,
        times: np.ndarray,
        candidates: Candidates,
        with_model: bool,
        askers: np.ndarray | None = None,
    ) -> Requests:
        """What signals are given."""
        scores = self._model_scores(histories, domain, candidates, True)[0].float().cpu() if with_model else None
        askers = histories.users if askers is None else askers
        return Requests(self._shown(histories, domain), times, askers, domain, candidates, scores)

    def scores(
        self,
        histories: Sequences,
        domain: int,
        exclude_seen: bool,
        times: np.ndarray | None = None,
        askers: np.ndarray | None = None,
        candidates: Candidates | None = None,
    ) -> tuple[Tensor, np.ndarray]:
        """Scores of the candidates, by default the domain, and which rows are the model's and not the fallback's.

        What the rules leave out scores minus infinity. `times` are the requests', and `askers` their stored users.
        """
        candidates = candidates or Candidates(self.catalogue.span(domain))
        if self.live:
            times = self.present(histories) if times is None else times
            requests = self.requests(histories, domain, times, candidates, "model" in self.live.state.signals, askers)
            scores, usable = self._live_scores(self.live, requests)
        else:
            scores, usable = self._model_scores(histories, domain, candidates)
            if self._untrained_last and len(self._untrained[domain]):
                columns, items = candidates.holding(self._untrained[domain])
                _set_where(scores, columns, ~self._known[items], _below(scores))
        if not (self.clock or usable.all()):
            popularity = candidates.take(~usable).narrow(self._tensor(self.dataset.popularity[None, candidates.span]))
            scores[self._tensor(~usable)] = popularity.to(scores.dtype)
        return self._under_rules(scores, histories, domain, exclude_seen, times, candidates), usable

    def handicap(self, histories: Sequences, requests: Requests) -> Tensor:
        """What puts the rules for candidates on any of the signals' scores, if it is added to them."""
        zeros, domain = torch.zeros(len(requests), requests.width), requests.domain
        self._lower_unknown(zeros, requests, _BELOW_ANY_SCORE)
        exclude_seen = self.dataset.exclude_seen[domain]
        return self._under_rules(zeros, histories, domain, exclude_seen, requests.times, requests.candidates)

    def _live_scores(self, live: Live, requests: Requests) -> tuple[Tensor, np.ndarray]:
        scores, usable = live.scores(requests, self.model.live_list == "repeat"), requests.histories.lengths > 0
        if live.blend:
            if not usable.all():
                scores[torch.from_numpy(~usable)] = live.trending(requests.take(np.flatnonzero(~usable)))
            self._lower_unknown(scores, requests)
        return scores.to(self.device), usable

    def _lower_unknown(self, scores: Tensor, requests: Requests, value: float | None = None) -> None:
        """Items with no training event, no text, no event before the request and no place in the history go last."""
        assert self.live
        columns, items = requests.candidates.holding(self._untrained[requests.domain])
        if (unknown := ~self._known[items] & self.live.unmet(items, requests.times)).any():
            last = unknown & ~requests.own_items()[:, columns]
            _set_where(scores, columns, last, _below(scores) if value is None else value)

    def _under_rules(
        self,
        scores: Tensor,
        histories: Sequences,
        domain: int,
        exclude_seen: bool,
        times: np.ndarray | None,
        candidates: Candidates,
    ) -> Tensor:
        if self._in_time and times is not None and len(times):
            firsts = self.dataset.exists_after
            if len(late := np.flatnonzero(firsts[candidates.span] >= times.min())):
                columns, items = candidates.holding(late + candidates.span.start)
                _set_where(scores, columns, firsts[items] >= times[:, None], -torch.inf)
        barred = candidates.repeated
        if exclude_seen:
            seen = histories.of_target_types().in_domain(self.catalogue, domain)
            barred = np.append(barred, candidates.find(seen.rows, seen.items)[1])
        scores[tuple(map(torch.from_numpy, np.divmod(barred, candidates.width)))] = -torch.inf
        return scores

    @torch.no_grad()
    def _model_scores(
        self, histories: Sequences, domain: int, candidates: Candidates, standard: bool = False
    ) -> tuple[Tensor, np.ndarray]:
        """With zeros for the histories and the items that the model cannot take."""
        inputs, usable = self.inputs(histories, domain)
        shape = (len(histories), candidates.width)
        if not usable.any():
            return torch.zeros(shape, device=self.device), usable
        scores = self._of_model[domain](self.network, inputs, candidates.take(usable), standard)
        if len(scores) < shape[0]:
            scores = scores.new_zeros(shape).index_copy_(0, self._tensor(np.flatnonzero(usable)), scores)
        return scores, usable


def _set_where(scores: Tensor, columns: np.ndarray | slice, marks: np.ndarray, value: Tensor | float) -> None:
    scores[:, columns] = torch.where(torch.from_numpy(marks).to(scores.device), value, scores[:, columns])


def _below(scores: Tensor) -> Tensor:
    lowest = scores.amin(1, keepdim=True)
    return (lowest - lowest.abs().clamp(min=1)).nan_to_num()
