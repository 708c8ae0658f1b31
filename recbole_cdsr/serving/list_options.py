"""What a caller may ask of a list, and the rules that follow for the ranking."""

from typing import Annotated, Any, Literal

from pydantic import Field

from recbole_cdsr.config.settings import Count, ListOf, Settings
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.errors import CDSRError, option
from recbole_cdsr.ranking.lister import ListRules
from recbole_cdsr.serving.where import MAX_CONDITIONS, ItemFilters


class ListOptions(Settings):
    """Those of `recommend` and of `similar`."""

    top_k: Count = 10
    item_columns: ListOf[str] = []  # noqa: RUF012
    merge_domains: bool = False
    """One list, and not one for each domain."""
    where: Any = None
    """For each item column, a value, a list of values, or an object with `min`, `max` or `not`."""
    max_per: Annotated[dict[str, Count], Field(max_length=MAX_CONDITIONS)] | None = None
    """For each item column, how many items of a list may share a value."""

    def list_rules(self, domain: str | None, filters: ItemFilters) -> ListRules:
        if self.merge_domains and domain is not None:
            raise CDSRError(
                f"{option('merge_domains', True)} makes one list of all domains, and takes no {option('domain')}."
            )
        return ListRules(self.top_k, self.merge_domains, filters.caps(self.max_per or {}))


class PersonalOptions(ListOptions):
    exclude_seen: bool | None = None
    seen: Literal["only", "never"] | None = None
    """List only the history's own items, or none of them."""
    reasons: bool = False
    """Add the columns `reason` and `because_of`."""

    def excludes_seen(self, dataset: CDSRDataset, domains: list[int]) -> bool | None:
        """None leaves it as the run has it."""
        if self.seen is None:
            return self.exclude_seen
        seen = option("seen", self.seen)
        if self.exclude_seen == (self.seen == "only"):
            raise CDSRError(f"{seen} conflicts with {option('exclude_seen', self.exclude_seen)}. Give one of them.")
        if self.seen == "never":
            return True
        if self.exclude_seen is None and all(dataset.exclude_seen[domain] for domain in domains):
            raise CDSRError(
                f"{seen} conflicts with this run's exclude_seen: it has learned nothing of what people come back to. "
                f"To list their own items all the same, add {option('exclude_seen', False)}."
            )
        return self.exclude_seen
