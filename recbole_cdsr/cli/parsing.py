"""What click lacks: free --KEY=VALUE settings, several values after one option, and --flag beside --flag=false."""

import re
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from recbole_cdsr.errors import CDSRError, unknown
from recbole_cdsr.ingest.urls import is_url


class Flag(click.Option):
    def __init__(self, declarations: Any, **attributes: Any) -> None:
        super().__init__(declarations, type=bool, metavar="[false]", **attributes)


class Command(click.Command):
    """Its function gets the options that were given and no others, so that defaults stay with the public API."""

    def __init__(self, *arguments: Any, takes_settings: bool = False, **attributes: Any) -> None:
        super().__init__(*arguments, **attributes)
        self.takes_settings = takes_settings

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if set(ctx.help_option_names) & set(args):
            return super().parse_args(ctx, ctx.help_option_names[-1:])
        options, positional, settings = self._sorted_out(deque(args))
        rest = super().parse_args(ctx, [*(f"{name}={value}" for name, value in options), "--", *positional])
        if twice := settings.keys() & ctx.params.keys():
            raise CDSRError(f"{self.name} takes {min(twice)} once, without its name.")
        ctx.params = settings | {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in ctx.params.items()
            if ctx.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE
        }
        return rest

    def _sorted_out(self, words: deque[str]) -> tuple[list[tuple[str, str]], list[str], dict[str, Any]]:
        declared = {option.opts[0]: option for option in self.params if isinstance(option, click.Option)}
        options, positional, settings, further = [], list[str](), {}, []

        def value_follows() -> bool:
            return bool(words) and not words[0].startswith("--")

        while words:
            name, equals, value = (word := words.popleft()).partition("=")
            if word == "--":
                positional += words
                break
            if not word.startswith("--"):
                positional.append(word)
                continue
            if (option := declared.get(name)) is None and not self.takes_settings:
                raise unknown("option", name, declared)
            if not equals and isinstance(option, Flag):
                value = words.popleft() if words and words[0].lower() in ("true", "false") else "true"
            elif not equals:
                if not value_follows():
                    raise CDSRError(f"{name} needs a value, as in {name}=VALUE.")
                value = words.popleft()
            if option is None:
                settings[name[2:]] = _setting(name, value)
                continue
            options.append((name, value))
            while option.multiple and not equals and value_follows():
                further.append(len(options))
                options.append((name, words.popleft()))
        # In `build --log events.csv shop`, the last word is not a further log.
        lacks_argument = not positional and len(self.params) > len(declared)
        if lacks_argument and further and not _is_a_source(options[further[-1]][1]):
            positional.append(options.pop(further[-1])[1])
        if any(map(is_url, positional)):  # other messages would show it, password and all
            raise CDSRError("A URL needs its option before it, as in --log URL or --events URL.")
        return options, positional, settings


def _is_a_source(word: str) -> bool:
    return is_url(word) or Path(word).is_file()


def _setting(name: str, text: str) -> Any:
    """Lists, groups and null are read as YAML. The rest stays text until the setting's type is known."""
    if not text.startswith(("[", "{")):
        return None if text in ("null", "None", "~") else text
    from recbole_cdsr.storage import parse_yaml  # too slow to import for --help

    try:
        return parse_yaml(text, "It")
    except CDSRError as error:
        raise CDSRError(f"Cannot read {name}. Write a list as [5, 10] and a group as {{mode: full}}. {error}") from None


class Group(click.Group):
    command_class = Command

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in self.commands:
            raise unknown("command", cmd_name, self.commands)
        return self.commands[cmd_name]


def together(*decorators: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Options that several commands share, as one decorator."""

    def apply(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def split_file_names(ctx: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> tuple[str, ...]:
    """RecBole's users put several files in one quoted argument."""
    return tuple(file for text in texts for file in ([text] if Path(text).exists() else text.replace(",", " ").split()))


def limits_by_column(ctx: click.Context, option: click.Parameter, entries: tuple[str, ...]) -> dict[str, str]:
    limits = {}
    for entry in (entry for text in entries for entry in re.split(r"(?<=\d),", text)):
        column, _, limit = entry.rpartition("=")
        if not column:
            raise CDSRError(f"--{option.name} takes COLUMN=N, such as brand=2, and got '{entry}'.")
        limits[column.strip()] = limit
    return limits


def by_domain(option: str, entries: list[str]) -> dict[str, list[str]]:
    files: dict[str, list[str]] = {}
    for entry in entries:
        if is_url(entry):
            raise CDSRError(f"--{option} takes NAME=FILE, and got a URL without a name.")
        domain, equals, file = entry.partition("=")
        if not (equals and file):
            raise CDSRError(f"--{option} takes NAME=FILE, such as food=food.csv, and got '{entry}'.")
        files.setdefault(domain, []).append(file)
    return files


def item_sources(entries: list[str]) -> dict[str | None, list[str]]:
    """Files for all domains are under None. A path may hold a =, as a partition's does."""
    whole = [entry for entry in entries if "=" not in entry or is_url(entry) or Path(entry).exists()]
    return {None: whole} | by_domain("items", [entry for entry in entries if entry not in whole])
