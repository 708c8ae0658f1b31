"""The command line's options, and its --KEY=VALUE settings."""

import argparse
from collections.abc import Sequence
from typing import Any

import yaml

from recbole_cdsr import __version__
from recbole_cdsr.errors import CDSRError, unknown

_SETTINGS_NOTE = "Any setting can be given as --KEY=VALUE, such as --epochs=10 or --eval_args.mode=full."
_OWN_MODEL = {"--model FILE": "for a run of your own model: its .py file"}
_CONFIG_FILES = {"--config_files FILE...": "YAML files of settings, or shipped recipes such as ABXI-paper"}
_DATA_PATH = {"--data_path DIR": "where data sets are kept (./dataset_atomic)"}
_MODEL_AND_DATA = {
    "--model NAME": "ABXI, ABXIPlus, CA-CDSR, C2DSR, SASRec, one of RecBole's, or your own .py file",
    "--dataset NAME": "demo, food_kitchen, beauty_electronics, movie_book, or one that you built",
}
_RAY = {
    "--cpus_per_trial N": "CPUs, and so threads, for each run (1)",
    "--gpus_per_trial N": "GPUs for each run, such as 0.5 (1 if there are any)",
    "--address HOST:PORT": "join this Ray cluster, and start no local one",
}
_READING = {
    **{
        f"--{role}_column NAME": f"the {role} column, if its name is unusual"
        for role in ("user", "item", "time", "domain")
    },
    "--columns A,B,C": "the columns of a file without a header, such as user,item,rating,time",
    "--layout NAME": "or its layout: amazon2014, amazon2018 or amazon2023",
    "--time_unit UNIT": "of numeric times: s, ms, us or ns (by their size)",
    "--time_format FORMAT": "of dates, such as '%%d/%%m/%%Y %%H:%%M'",
    "--timezone ZONE": "of dates that name none, such as Europe/Paris (UTC)",
    "--encoding NAME": "of text files (utf-8)",
    "--drop_incomplete": "leave out rows with a missing value, and count them",
}
_WHOSE = {"--history FILE": "new histories: user_id, item_id, domain, timestamp", "--users ID...": "stored users (all)"}

# For each command: what it does, whether it takes settings, and its options.
# "..." takes several values, "+" can be repeated, and an option without a value is a flag.
COMMANDS: dict[str, tuple[str, bool, dict[str, str]]] = {
    "train": (
        "Train a model and test it.",
        True,
        {
            **_MODEL_AND_DATA,
            **_CONFIG_FILES,
            "--run_dir DIR": "the run's folder; an interrupted run resumes",
            **_DATA_PATH,
        },
    ),
    "evaluate": (
        "Score a saved run again, for example with --eval_args.mode=full.",
        True,
        {
            "run_dir": "a finished run",
            "--output DIR": "write result.json and ranks.csv here",
            **_CONFIG_FILES,
            **_OWN_MODEL,
        },
    ),
    "build": (
        "Turn logs into a data set.",
        False,
        {
            "name": "the new data set's name",
            "--domain NAME=FILE+": "one domain's log",
            "--log FILE+": "or a log with a domain column",
            "--c2dsr FOLDER": "or a folder in the format of C2DSR's release",
            **_DATA_PATH,
            "--replace": "replace the data set if it exists",
            **_READING,
            "--preset NAME": "a paper's preprocessing: abxi or ca-cdsr",
            "--min_rating N": "leave out events with a lower rating",
            "--rating_column NAME": "the rating column, if its name is unusual",
            "--duplicates RULE": "keep (the default), exact, or a user's first or last event with an item",
            "--users WHO": "everyone (the default) or in_all_domains",
            "--min_item_events N": "leave out items with fewer events",
            "--min_user_events N": "leave out users with fewer events",
            "--min_domain_events N": "leave out users with fewer events in some domain",
            "--max_length N": "keep only each user's latest events",
            "--single_pass": "apply the filters once, and not until all of them hold",
            "--ties ORDER": "of events at one time: hash (the default) or file",
            "--tie_seed N": "the seed of that hash (0)",
            "--split_dates DATE,DATE": "split in time: validation from the first date, test from the second",
            "--split_column NAME": "or keep the split in this column: train, valid, test",
            "--valid [NAME=]FILE+": "or keep a ready-made split: its validation events",
            "--test [NAME=]FILE+": "and its test events",
        },
    ),
    "inspect": ("Show what a data set is like.", False, {"name": "a data set", **_DATA_PATH}),
    "recommend": (
        "Recommend items from a saved run.",
        False,
        {
            "run_dir": "a finished run",
            "--domain NAME": "the domain to recommend in (all)",
            "--top_k N": "items for each user and domain (10)",
            **_WHOSE,
            "--output FILE": "a .csv or .parquet file (standard output)",
            "--exclude_seen BOOL": "leave out a history's own items (as in the run's evaluation)",
            "--allow FILE": "recommend only these items: one id a line, or a CSV with item_id and domain",
            "--block FILE": "never recommend these items",
            "--use_gpu BOOL": "use a GPU if there is one (true)",
            **_OWN_MODEL,
            **_READING,
        },
    ),
    "export": (
        "Write a run's item vectors, or query vectors, for a vector index.",
        False,
        {
            "run_dir": "a finished run",
            "--output FILE": "a .csv or .parquet file (standard output)",
            "--domain NAME": "one domain (all)",
            "--queries": "query vectors, as --history and --users also ask for",
            **_WHOSE,
            **_OWN_MODEL,
            **_READING,
        },
    ),
    "refit": (
        "Train a run's settings on all events, held-out ones included.",
        True,
        {"source_dir": "a finished run", "--run_dir DIR": "the new run's folder", **_OWN_MODEL},
    ),
    "tune": (
        "Search a model's settings on validation data, and test the winner.",
        True,
        {
            **_MODEL_AND_DATA,
            "--space FILE": "a YAML space, or a shipped one such as ABXI-paper (the model's own)",
            "--search KIND": "grid, random or optuna (grid if every setting has a list and there is no num_samples)",
            "--num_samples N": "trials of a random or Optuna search (16)",
            "--scheduler KIND": "asha (the default) stops weak trials early; off does not",
            "--grace_epochs N": "epochs before ASHA may stop a trial (a third of them)",
            "--max_concurrent_trials N": "run fewer trials at once than there is room for",
            "--run_dir DIR": "the sweep's folder; an interrupted sweep resumes",
            **_CONFIG_FILES,
            **_RAY,
        },
    ),
    "compare": (
        "Run models × seeds × data sets, and write a results table and a report.",
        True,
        {
            "--models M1,M2": "the models to compare",
            "--experiment FILE": "or a YAML file of variants, or a shipped one such as ABXI-ablations",
            "--runs DIR...": "or finished runs, or folders that hold them",
            "--dataset D1,D2": "the data sets",
            "--seeds 0,1,2": "the seeds (0)",
            "--transfer": "also ask whether the other domains help",
            "--columns M1,M2": "the table's metrics (MRR,Hit@10,NDCG@10)",
            "--modes M1,M2": "a table for each of these, such as uni999,full (the runs' own)",
            "--run_dir DIR": "the comparison's folder; an interrupted one resumes",
            **_CONFIG_FILES,
            **_RAY,
        },
    ),
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("recbole-cdsr", description="Cross-domain sequential recommendation on RecBole.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (purpose, takes_settings, options) in COMMANDS.items():
        command = commands.add_parser(
            name,
            help=purpose,
            description=purpose,
            epilog=_SETTINGS_NOTE if takes_settings and name != "evaluate" else None,
            allow_abbrev=False,
            argument_default=argparse.SUPPRESS,
        )
        for option, text in options.items():
            flag, _, value = option.partition(" ")
            kind: dict[str, Any] = {"metavar": value.rstrip(".+") or flag.upper()}
            if value.endswith("..."):
                kind |= {"nargs": "+", "action": "extend"}
            elif value.endswith("+"):
                kind |= {"action": "append"}
            elif flag.startswith("--") and not value:
                kind = {"nargs": "?", "const": True, "type": _flag, "metavar": "BOOL"}
            command.add_argument(flag, help=text, **kind)
    return parser


def _flag(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise argparse.ArgumentTypeError(f"takes no value, or true or false, and got '{text}'")
    return text.lower() == "true"


def _value(key: str, text: str) -> Any:
    """Lists, groups and null are read as YAML. The rest stays text until the setting's type is known."""
    if text in ("null", "None", "~"):
        return None
    try:
        return yaml.safe_load(text) if text.startswith(("[", "{")) else text
    except (yaml.YAMLError, ValueError):
        raise CDSRError(f"Cannot read --{key}={text}. Write a list as [5, 10] and a group as {{mode: full}}.") from None


def parse(argv: Sequence[str]) -> tuple[str, dict[str, Any]]:
    """The command, and its options and settings by name."""
    if not argv or argv[0] not in COMMANDS:
        if argv and not argv[0].startswith("-"):
            raise unknown("command", argv[0], COMMANDS)
        _parser().parse_args(argv or ["--help"])
    _, takes_settings, options = COMMANDS[argv[0]]
    declared = [option.split()[0] for option in options if option.startswith("--")]
    # Settings are taken out first, or argparse would read the value of `--key value` as a positional argument.
    own, settings, words = [], {}, iter(argv)
    for word in words:
        flag, equals, text = word.partition("=")
        if not flag.startswith("--") or flag in (*declared, "--help"):
            own.append(word)
            continue
        if not takes_settings:
            raise unknown("option", flag, declared)
        if not equals and (text := next(words, "--")).startswith("--"):
            raise CDSRError(f"{flag} needs a value, as in {flag}=VALUE.")
        settings[flag[2:]] = _value(flag[2:], text)
    arguments = vars(_parser().parse_args(own))
    command = arguments.pop("command")
    if twice := settings.keys() & arguments.keys():
        raise CDSRError(f"{command} takes {min(twice)} once, without its name.")
    return command, settings | arguments
