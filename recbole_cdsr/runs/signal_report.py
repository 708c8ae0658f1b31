"""What a run says of its signals: in result.json, and in words."""

from typing import Any

from recbole_cdsr.datasets.atomic import NANOSECONDS
from recbole_cdsr.evaluation.scorer import Scorer
from recbole_cdsr.signals.live import NEED_A_CALENDAR, signals_asked

_NO_CALENDAR = "The times of this data set are counters, or have too few distinct values"


def signal_summary(scorer: Scorer) -> dict[str, Any]:
    if not (scorer.live and scorer.clock):
        return {"knows_request_time": False}
    seconds = scorer.clock.step / NANOSECONDS
    clock = {"step_seconds": seconds, "trend_half_life_seconds": scorer.live.state.trend_half_life * seconds}
    return {"knows_request_time": True, "clock": clock}


def signals_in_words(scorer: Scorer) -> list[str]:
    live, clock, sentences = scorer.live, scorer.clock, []
    if live and clock:
        half_life = clock.in_words(live.state.trend_half_life)
        if strays := int((scorer.dataset.sequences.times > scorer.dataset.last_time).sum()):
            sentences.append(f"{strays:,} events are over a year after all others, and are not taken for the present.")
        sentences.append(f"Trends move in steps of {clock.in_words(1)}. The trending list's half-life is {half_life}.")
    elif off := [name for name in signals_asked(scorer.config["blend"]) if name in NEED_A_CALENDAR]:
        sentences.append(f"{_NO_CALENDAR}, so these signals are off: {', '.join(off)}.")
    elif live and scorer.model.live_list:
        sentences.append(f"{_NO_CALENDAR}, so the trend is a plain count of training events.")
    return sentences
