"""The one way from a request to its scores.

    request → source → unknown items last → the list for new users → bars → scores

There are three kinds of run:

    run      state           source                         a request without a usable history gets
    plain    None            NetworkSource                  the popular list
    a list   has no signals  TrendingSource, RepeatSource   the trending list
    blended  has signals     Blend, over the network        the trending list

The last two make the trending list themselves. Without a clock there is none, and the popular list takes its place.
"""

from functools import cached_property

import numpy as np
import torch

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.data.sequences import Sequences
from recbole_cdsr.data.splits import NEVER
from recbole_cdsr.model.base import CDSRModel
from recbole_cdsr.ranking.blend import Blend
from recbole_cdsr.ranking.candidates import Candidates
from recbole_cdsr.ranking.clock import Clock
from recbole_cdsr.ranking.context import Context
from recbole_cdsr.ranking.index import EventIndex
from recbole_cdsr.ranking.request import Requests, Scores, Source
from recbole_cdsr.ranking.rules import Availability, Filters, Rules, UnknownItems
from recbole_cdsr.ranking.signals.evidence import Signal
from recbole_cdsr.ranking.signals.model_score import ModelScore
from recbole_cdsr.ranking.signals.neighbours import Neighbours
from recbole_cdsr.ranking.signals.repeats import EventType, Repeats
from recbole_cdsr.ranking.signals.text import TextLikeness
from recbole_cdsr.ranking.signals.trend import Trend
from recbole_cdsr.ranking.sources.domain_scores import has_vectors
from recbole_cdsr.ranking.sources.lists import PopularSource, TrendingSource, is_list, list_source
from recbole_cdsr.ranking.sources.network import NetworkSource, TrainedOn
from recbole_cdsr.ranking.state import SignalState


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
        self.blend = self._new_blend(state) if state and state.signals else None
        self.source = self._new_source()
        # A source with a clock gives new users the trending list itself.
        self._for_new_users = None if self.clock else PopularSource(dataset.popularity)
        self.rules = Rules(dataset, Availability(dataset, serving), self._unknown_items())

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
        """What may not be listed scores minus infinity."""
        values, from_history = self.source(requests)
        self.rules.put_unknown_last(values, requests)
        if self._for_new_users and not from_history.all():
            rows = np.flatnonzero(~from_history)
            values[torch.from_numpy(rows)] = self._for_new_users(requests.take(rows)).values.to(values)
        self.rules.bar(values, requests, filters or Filters())
        return Scores(values, from_history)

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
        if self.blend:
            return self.blend
        if not self.state:
            return self.network
        return list_source(self.model, self.trending(self.state.trend_half_life), self.state.repeat_half_life)

    def _new_blend(self, state: SignalState) -> Blend:
        signals = {name: self._new_signal(name, state) for name in state.signals}
        context = Context(self.index, len(self.catalogue.domains), self.trained_on)
        return Blend(signals, context, state.weights, self.network, self.trending(state.trend_half_life), self.clock)

    def _new_signal(self, name: str, state: SignalState) -> Signal:
        dataset = self.dataset
        if name == "model":
            return ModelScore()
        if name == "text":
            assert dataset.item_text
            return TextLikeness(dataset.item_text, self.catalogue)
        if name == "repeats":
            targets = dataset.tables.manifest.get("target_events", ())
            types = [EventType(kind, dataset.event_types.index(kind), kind in targets) for kind in state.event_types]
            return Repeats(self.index, state.exclude_seen, types)
        assert self.index
        return Trend(self.index) if name == "trend" else Neighbours(self.index)

    def _unknown_items(self) -> UnknownItems | None:
        """A list needs no such rule, since an item without events is at its end anyway."""
        known = self.network.known
        if self.blend:
            if "text" in self.blend.signals:
                known = known | self.dataset.has_text_vector
            met_after = self.index.first_times if self.index else np.full(len(known), NEVER)
            return UnknownItems(self.dataset, known, met_after)
        if self.source is self.network and (self.serving or self.config.protocol_rules.untrained_items_last):
            return UnknownItems(self.dataset, known)
        return None
