"""The one way from a request to its scores.

    request → source → unknown items last → the list for new users → bars → scores

`best` gives the top of those scores without working them all out. `lister.py` makes the lists that are sent from that.

There are three kinds of run:

    run      state           source                         a request without a usable history gets
    plain    None            NetworkSource                  the popular list
    a list   has no signals  TrendingSource, RepeatSource   the trending list
    blended  has signals     Blend, over the network        the trending list

The last two make the trending list themselves. Without a clock there is none, and the popular list takes its place.
"""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import torch

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.data.dataloader import batch_size_for
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.data.sequences import Sequences
from recbole_cdsr.data.splits import NEVER
from recbole_cdsr.datasets.sorting import find
from recbole_cdsr.model.base import CDSRModel
from recbole_cdsr.ranking.blend import SHORTLIST, Blend, above_the_others, shortlist_of
from recbole_cdsr.ranking.candidates import Candidates
from recbole_cdsr.ranking.clock import Clock
from recbole_cdsr.ranking.context import Context
from recbole_cdsr.ranking.index import EventIndex
from recbole_cdsr.ranking.request import Lists, Requests, Scores, Source
from recbole_cdsr.ranking.rules import BARRED, Availability, Filters, Rules, UnknownItems
from recbole_cdsr.ranking.signals.assembly import parts_of
from recbole_cdsr.ranking.sources.domain_scores import has_vectors
from recbole_cdsr.ranking.sources.lists import PopularSource, TrendingSource, is_list, list_source
from recbole_cdsr.ranking.sources.network import NetworkSource, TrainedOn
from recbole_cdsr.ranking.state import SignalState
from recbole_cdsr.ranking.top import MOST_SCANNED


def derived_state(config: LayeredConfig, dataset: CDSRDataset) -> SignalState | None:
    """The signals that the data set gives, unfitted. None for a model that stands alone."""
    has_network = not is_list(config.model_class)
    if has_network and not config["blend"]:
        return None
    state = SignalState.derived(dataset, config["blend"], with_model=has_network)
    return None if has_network and not state.signals else state


class Pipeline:
    """Requests and scores are in the ids of `dataset`."""

    def __init__(
        self,
        config: LayeredConfig,
        dataset: CDSRDataset,
        model: CDSRModel,
        state: SignalState | None = None,
        *,
        trained_on: TrainedOn | None = None,
        serving: bool = False,
        index: EventIndex | None = None,
    ) -> None:
        """Without a `state`, the model stands alone. In `serving`, no event is held out any more.

        The `index` of another pipeline on the same events is used if it has the state's clock.
        """
        self.config, self.dataset, self.catalogue = config, dataset, dataset.catalogue
        self.model, self.state, self.serving = model, state, serving
        self.trained_on = trained_on or TrainedOn.all_of(dataset)
        self.counts_held_out_events = serving or dataset.in_time
        """Once they are past, as in a shop that keeps its counts up to date."""
        self.clock: Clock | None = state.clock if state else None
        """None unless scores depend on the request's time."""
        self.index = index if index and index.clock == self.clock else self._new_index()

        self.network = NetworkSource(config, dataset, model, self.trained_on)
        self.source = self._new_source()
        """With a blend, it orders the items that are on no shortlist."""
        # A source with a clock gives new users the trending list itself.
        self._for_new_users = None if self.clock else PopularSource(dataset.popularity)
        self.rules = Rules(dataset, Availability(dataset, serving), self._unknown_items())
        self.blend = self._new_blend(state) if state and state.signals else None

    def with_state(self, state: SignalState | None) -> "Pipeline":
        return Pipeline(
            self.config,
            self.dataset,
            self.model,
            state,
            trained_on=self.trained_on,
            serving=self.serving,
            index=self.index,
        )

    def requests(
        self,
        histories: Sequences,
        domain: int,
        times: np.ndarray | None = None,
        user_ids: np.ndarray | None = None,
        candidates: Candidates | None = None,
    ) -> Requests:
        """By default they are made `now`, by the histories' own users, for the whole domain."""
        if self.config["history"] == "own_domain":
            histories = histories.in_domain(self.catalogue, domain)
        return Requests(
            histories,
            np.full(len(histories), self.now) if times is None else times,
            histories.users if user_ids is None else user_ids,
            domain,
            candidates or Candidates(self.catalogue.span(domain)),
        )

    def scores(self, requests: Requests, filters: Filters | None = None) -> Scores:
        """Of every candidate. What may not be listed scores minus infinity."""
        filters = filters or Filters()
        values, from_history = self.scores_before_rules(requests, filters)
        self.rules.put_unknown_last(values, requests)
        if self._for_new_users and not from_history.all():
            rows = np.flatnonzero(~from_history)
            values[torch.from_numpy(rows)] = self._for_new_users(requests.take(rows)).values.to(values)
        if self.gives_probabilities:
            values = self._as_probabilities(values, from_history)
        self.rules.bar(values, requests, filters)
        return Scores(values, from_history)

    def scores_before_rules(self, requests: Requests, filters: Filters | None = None) -> Scores:
        """The source's or the blend's own. The filters only say which items a shortlist may hold."""
        return self._blended(self.blend, requests, filters or Filters()) if self.blend else self.source(requests)

    def best(self, requests: Requests, filters: Filters, count: int) -> Lists:
        """Each request's best items. A blend scores a whole domain only where a shortlist is too short."""
        lists = Lists.empty(len(requests), min(count, requests.width), requests.span)
        unfinished = np.arange(len(requests))
        if self.blend:
            if named := self._named_candidates(self.blend, requests, filters):
                self._list_named(lists, requests, filters, *named)
                return lists
            if self.blend.ranker.shortlist:
                scores, items = self._shortlists(self.blend, requests, filters)
                if self.gives_probabilities:
                    scores = self._as_probabilities(scores, requests.has_history)
                lists.put(unfinished, Scores(scores, requests.has_history), Candidates(requests.span, items))
                lists.filled_from[:] = (scores > BARRED).sum(1).numpy()
                unfinished = np.flatnonzero(lists.scores[:, -1] == BARRED)
        size = batch_size_for(self.config, self.dataset)
        for start in range(0, len(unfinished), size):
            rows = unfinished[start : start + size]
            few = requests if len(rows) == len(requests) else requests.take(rows)
            lists.put(rows, self.scores(few, filters.take(rows)), few.candidates)
        return lists

    def _named_candidates(
        self, blend: Blend, requests: Requests, filters: Filters
    ) -> tuple[np.ndarray, np.ndarray] | None:
        return self.rules.named_candidates(requests, filters, blend.ranker.shortlist or SHORTLIST)

    def _list_named(
        self, lists: Lists, requests: Requests, filters: Filters, rows: np.ndarray, items: np.ndarray
    ) -> None:
        """The ranker orders all of these items. Requests with about as many go together, so that few are padded."""
        widths = np.log2(np.bincount(rows, minlength=len(requests)).clip(min=SHORTLIST)).round()
        for width in np.unique(widths):
            own_rows = np.flatnonzero(widths == width)
            found, new_rows = find(own_rows, rows)
            candidates = Candidates.of_pairs(requests.span, new_rows, items[found], len(own_rows))
            few = replace(requests.take(own_rows), candidates=candidates)
            lists.put(own_rows, self.scores(few, filters.take(own_rows)), candidates)

    @property
    def batch_size(self) -> int:
        """How many requests `best` should be given at once."""
        scans = self.blend and self.blend.ranker.shortlist and not self.scores_whole_domains
        return batch_size_for(self.config, self.dataset, MOST_SCANNED if scans else None)

    @property
    def gives_probabilities(self) -> bool:
        return bool(self.blend and self.dataset.horizon)

    def _as_probabilities(self, scores: torch.Tensor, from_history: np.ndarray) -> torch.Tensor:
        """From a ranker's log-odds. A new user has the trending list's log counts, and gets an average user's."""
        assert self.state and self.state.horizon and self.clock
        counted_periods = self.state.trend_half_life * self.clock.step / np.log(2) / self.state.horizon.length
        offset = np.log(counted_periods * self.state.horizon.users)
        log_odds = scores - torch.from_numpy(np.where(from_history, 0, offset)).float()[:, None]
        return log_odds.sigmoid().masked_fill_(scores == BARRED, BARRED)

    def _blended(self, blend: Blend, requests: Requests, filters: Filters) -> Scores:
        is_whole_domain = requests.candidates.sample is None
        if is_whole_domain and (named := self._named_candidates(blend, requests, filters)):
            few = replace(requests, candidates=Candidates.of_pairs(requests.span, *named, len(requests)))
            values = torch.zeros(len(requests), requests.width)  # the rules will bar all others
            values.scatter_(1, torch.from_numpy(few.candidates.sample), blend.of_candidates(few))
        elif is_whole_domain and blend.ranker.shortlist:
            shortlists = blend.of_shortlists(_narrowed(requests, filters), filters)
            values = above_the_others(*shortlists, self.source, requests)
        else:
            values = blend.of_candidates(requests)
        new_users = np.flatnonzero(~requests.has_history)
        if len(new_users) and self.clock:
            values[new_users] = self.source(requests.take(new_users)).values
        return Scores(values, requests.has_history)

    def _shortlists(self, blend: Blend, requests: Requests, filters: Filters) -> tuple[torch.Tensor, np.ndarray]:
        """As `Blend.of_shortlists`, with the trending list's best for a request without a history."""
        requests = _narrowed(requests, filters)
        scores, items = blend.of_shortlists(requests, filters)
        new_users = np.flatnonzero(~requests.has_history)
        if len(new_users) and self.clock:
            assert isinstance(self.source, TrendingSource)
            few = requests.take(new_users)
            found = shortlist_of(
                few, {"trend": [partial(self.source.leaders, few)]}, self.rules, filters.take(new_users), items.shape[1]
            )
            values = self.source(few.with_sample(found.items)).values
            width = found.items.shape[1]
            scores[new_users, :width] = values.masked_fill_(torch.from_numpy(~found.is_candidate), BARRED)
            items[new_users, :width] = found.items
        return scores, items

    @cached_property
    def now(self) -> int:
        """The first moment at which all the data set's events count, stray ones aside."""
        return int(self.first_moments_after(np.array(self.dataset.last_time)))

    def first_moments_after(self, times: np.ndarray) -> np.ndarray:
        """When events at these times count in full."""
        return self.clock.after(times) if self.clock else times + 1

    def events_trained_on_from(self, moment: int) -> int:
        """A request at this moment gets scores that know so many events of its future."""
        counts_only_the_past = self.clock and not self.blend
        if counts_only_the_past or moment > self.trained_on.until:
            return 0
        times = self._training_times
        return int(times.searchsorted(self.trained_on.until, side="right") - times.searchsorted(moment))

    @cached_property
    def _training_times(self) -> np.ndarray:
        return np.sort(self.dataset.train.times)

    @property
    def scores_whole_domains(self) -> bool:
        """Whether it does so even to score a few candidates."""
        return not (has_vectors(self.model) or is_list(type(self.model)))

    def trending(self, half_life: float) -> TrendingSource:
        return TrendingSource(self.index, half_life, self.dataset.popularity)

    def _new_index(self) -> EventIndex | None:
        if not self.clock:
            return None
        dataset = self.dataset
        events = dataset.sequences.keep(dataset.outliers.counted) if self.counts_held_out_events else dataset.train
        return EventIndex(events, self.catalogue, self.clock)

    def _new_source(self) -> Source:
        if not self.state:
            return self.network
        trending = self.trending(self.state.trend_half_life)
        if not self.state.signals:
            return list_source(self.model, trending, self.state.repeat_half_life)
        return self.network if "model" in self.state.signals and not self.clock else trending

    def _new_blend(self, state: SignalState) -> Blend:
        signals = {name: parts_of(name, state, self.dataset, self.index) for name in state.signals}
        context = Context(self.index, len(self.catalogue.domains), self.trained_on, self.dataset.horizon)
        return Blend(signals, context, state.ranker, self.network, self.rules, PopularSource(self.dataset.popularity))

    def _unknown_items(self) -> UnknownItems | None:
        """A list needs no such rule, since an item without events is at its end anyway."""
        known = self.network.known
        if self.state and self.state.signals:
            if "text" in self.state.signals:
                known = known | self.dataset.has_text_vector
            met_after = self.index.first_times if self.index else np.full(len(known), NEVER)
            return UnknownItems(self.dataset, known, met_after)
        if self.source is self.network and (self.serving or self.config.protocol_rules.untrained_items_last):
            return UnknownItems(self.dataset, known)
        return None


def _narrowed(requests: Requests, filters: Filters) -> Requests:
    """So that the sources propose only what the filters leave."""
    return requests if filters.eligible is None else replace(requests, eligible=filters.eligible[requests.span])
