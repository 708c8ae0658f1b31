"""Moving to another run, at a client's word or after another server of the journal."""

import gc
import logging
import threading

from recbole_cdsr.errors import CDSRError
from recbole_cdsr.ingest.databases import DatabaseError
from recbole_cdsr.ingest.ids import folded
from recbole_cdsr.serving.service.follower import Follower
from recbole_cdsr.serving.service.runs import NoSuchRun, Runs, ServedRun

_SECONDS_BETWEEN_LOOKS = 0.2
_SECONDS_BETWEEN_LOADS = 10  # of a folder that was damaged, and may have been half copied

logger = logging.getLogger(__name__)


def first_run(runs: Runs, given: str) -> tuple[ServedRun, int | None]:
    """The run that the journal records, or else the given one. With the number of swaps that this has followed."""
    head = runs.journal.head()
    if head.run is None or head.run == given:
        return runs.load(given), head.swaps
    logger.warning("The journal records a swap to %s, which takes the place of %s.", head.run, given)
    try:
        return runs.load(head.run), head.swaps
    except DatabaseError:
        raise
    except CDSRError as error:
        logger.error("%s Until it can be loaded, %s is served.", error, given)
        return runs.load(given), None


class Swaps:
    """One run is loaded at a time, while the old one answers."""

    def __init__(self, runs: Runs, follower: Follower, swaps_followed: int | None) -> None:
        self._runs, self._follower, self._swaps_followed = runs, follower, swaps_followed
        self._loading, self._stopping = threading.Lock(), threading.Event()
        threading.Thread(target=self._follow, name="swap follower", daemon=True).start()

    def swap_to(self, name: str) -> None:
        """The swap is recorded only once the run has loaded, so a damaged one reaches no other server."""
        with self._loading:
            run = self._runs.load(name)
            _refuse_other_domains(self._follower.run, run)
            with self._runs.journal.writing() as writer:
                writer.swap_to(name)
            self._move_to(run, writer.head.swaps)

    def stop(self) -> None:
        self._stopping.set()

    def _move_to(self, run: ServedRun, swaps: int) -> None:
        self._follower.move_to(run)
        self._swaps_followed = swaps
        gc.collect()  # the old run's parts refer to each other
        logger.info("Now serving %s.", run.name)

    def _follow(self) -> None:
        pause, last_problem = _SECONDS_BETWEEN_LOOKS, ""
        while not self._stopping.wait(pause):
            pause = _SECONDS_BETWEEN_LOOKS
            if self._follower.head.swaps == self._swaps_followed:
                continue
            try:
                self._follow_a_swap()
                last_problem = ""
            except Exception as error:
                if str(error) != last_problem:
                    is_a_surprise = not isinstance(error, CDSRError | OSError)
                    logger.error("Cannot follow the journal's swap yet. %s", error, exc_info=is_a_surprise)
                last_problem = str(error)
                if not isinstance(error, NoSuchRun | DatabaseError):
                    pause = _SECONDS_BETWEEN_LOADS

    def _follow_a_swap(self) -> None:
        with self._loading:
            head = self._runs.journal.head()  # the swap may have been this server's own
            if head.run is not None and head.swaps != self._swaps_followed:
                self._move_to(self._runs.load(head.run), head.swaps)


def _refuse_other_domains(old: ServedRun, new: ServedRun) -> None:
    kept = {folded(domain) for domain in new.recommender.domains}
    if not kept & {folded(domain) for domain in old.recommender.domains}:
        raise CDSRError(
            f"{new.name} has none of the domains of {old.name}, so it could use no event of this journal. "
            "Serve it with a journal of its own."
        )
