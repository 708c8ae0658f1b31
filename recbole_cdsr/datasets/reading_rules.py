"""The one stored set of rules by which a data set's later logs, item files and histories are read.

A manifest has the user's options under `choices`, and what the files themselves showed under `learned`.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

from recbole_cdsr.config.settings import validated
from recbole_cdsr.ingest.columns import NO_COLUMN
from recbole_cdsr.ingest.ids import folded
from recbole_cdsr.ingest.item_files import ItemOptions
from recbole_cdsr.ingest.reading import INCOMPLETE, LogOptions, Precedents
from recbole_cdsr.ingest.returns import undoes

Options = TypeVar("Options", bound=LogOptions)

_DETECTED_SEPARATORS = (",", "\t", ";", "|", "::")
# An update's other options are for its own files.
_LASTING = ("ignore_events", "return_column", "item_conflicts", "item_file_id")


def reading_options(manifest: Mapping[str, Any], given: Mapping[str, Any], schema: type[Options]) -> Options:
    """The data set's options for a later log or history, overruled by those that are `given` now.

    A column that the build named wins where a table has it. Otherwise the usual names serve.
    """
    choices = manifest.get("choices", {})
    inherited = {key: value for key, value in choices.items() if not key.endswith("_column") or value == NO_COLUMN}
    return _overruled(inherited, given, schema).also_as_built(choices)


def item_options(manifest: Mapping[str, Any], given: Mapping[str, Any]) -> ItemOptions:
    """The same for a later item file, which never had to use the names that the build was given."""
    return _overruled(manifest.get("choices", {}), given, ItemOptions)


def _overruled(choices: Mapping[str, Any], given: Mapping[str, Any], schema: type[Options]) -> Options:
    values = {key: value for key, value in choices.items() if key in schema.model_fields}
    if values.get("separator") in _DETECTED_SEPARATORS:
        del values["separator"]
    now = validated(schema, given).model_dump(exclude_unset=True, exclude_none=True)
    if "time_unit" in now:  # then the times are numbers
        values.pop("time_format", None)
    if any(now.get("ignore_events", ())):  # leaving one more type out must not let the others back in
        now["ignore_events"] = list(dict.fromkeys([*(values.get("ignore_events") or ()), *now["ignore_events"]]))
    return validated(schema, values | now)


def precedents_of(manifest: Mapping[str, Any]) -> Precedents:
    # Before release 0.5, a build did not record the words that it took for nobody.
    unrecorded = {"any_placeholder": INCOMPLETE in manifest.get("counts", {})}
    learned = manifest.get("learned", unrecorded)
    return Precedents(
        {role: set(words) for role, words in learned.get("placeholders", {}).items()},
        set(manifest.get("event_types") or learned.get("event_types", ())),
        learned.get("any_placeholder", False),
    )


def precedents_for_update(manifest: Mapping[str, Any]) -> Precedents:
    """Before release 0.5, a build kept refunds unasked. They stay, and no more join them unless they were chosen."""
    precedents = precedents_of(manifest)
    if "event_types" not in manifest:
        return precedents
    chosen = {folded(name) for name in manifest.get("choices", {}).get("target_events") or ()}
    return replace(
        precedents, event_types={name for name in precedents.event_types if name in chosen or not undoes(name)}
    )


def with_precedents(manifest: dict[str, Any], precedents: Precedents) -> dict[str, Any]:
    learned = {
        "placeholders": {role: sorted(words) for role, words in precedents.placeholders.items() if words},
        "any_placeholder": precedents.any_placeholder,
    }
    if "event_types" not in manifest:
        learned["event_types"] = sorted(precedents.event_types)
    return manifest | {"learned": learned}


def with_choices(manifest: dict[str, Any], choices: Mapping[str, Any]) -> dict[str, Any]:
    return manifest | {"choices": manifest.get("choices", {}) | dict(choices)}


def with_lasting_options(manifest: dict[str, Any], options: ItemOptions) -> dict[str, Any]:
    """The manifest with the options that outlast an update, and an order of day and month that its logs showed."""
    lasting = options.model_dump(include=set(_LASTING), exclude_defaults=True)
    lasting |= {key: NO_COLUMN for key in ("event_column", "quantity_column") if getattr(options, key) == NO_COLUMN}
    if options.day_first is None and (day_first := options.as_used()["day_first"]) is not None:
        lasting["day_first"] = day_first
    return with_choices(manifest, lasting)
