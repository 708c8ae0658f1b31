"""The commands and their options. Each calls one public function, whose defaults hold for what is not given."""

from pathlib import Path
from typing import Any

import click
from click import Choice, argument, option

import recbole_cdsr as api
from recbole_cdsr.cli import printing
from recbole_cdsr.cli.parsing import Flag, Group, by_domain, item_sources, limits_by_column, split_file_names, together
from recbole_cdsr.cli.reading_options import reading

_WITH_SETTINGS: dict[str, Any] = {
    "takes_settings": True,
    "epilog": "Any setting can be given as --KEY=VALUE, such as --epochs=10 or --eval_args.mode=full.",
}
own_model = option("--model", metavar="FILE", help="for a run of your own model: its .py file")
data_path = option("--data_path", metavar="DIR", help="where data sets are kept, if not in ./dataset_atomic")
item_columns = option("--item_columns", metavar="A,B", help="add these columns of the item file, such as title")
output_file = option("--output", metavar="FILE", help="a .csv or .parquet file, in place of standard output")
database_table = option("--table", metavar="NAME", help="the table or view of a database URL, if not events")
config_files = option(
    "--config_files",
    metavar="FILE...",
    multiple=True,
    callback=split_file_names,
    help="YAML files of settings, or shipped recipes such as ABXI-paper",
)
model_and_data = together(
    option("--model", metavar="NAME", help="ABXILive, ABXI, CA-CDSR, SASRec, one of RecBole's, or your .py file"),
    option("--dataset", metavar="NAME", help="demo, food_kitchen, beauty_electronics, movie_book, or your own"),
)
item_files = together(
    option("--items", metavar="[NAME=]FILE...", multiple=True, help="the item file: item_id, domain, title and more"),
    option("--text_columns", metavar="A,B", help="the item file's columns of text, if not title alone"),
    option(
        "--item_conflicts",
        type=Choice(["refuse", "first", "last"]),
        help="which value holds where an item's rows differ, as its variants may",
    ),
    option("--item_vectors", metavar="[NAME=]FILE...", multiple=True, help="own vectors: item_id, domain, v0, v1, ..."),
)
allow_and_block = together(
    option("--allow", metavar="FILE", type=Path, help="only these items: one id a line, or a table with item_id"),
    option("--block", metavar="FILE", type=Path, help="never these items"),
)
list_rules = together(
    option("--merge_domains", cls=Flag, help="one list of all domains"),
    option(
        "--where", metavar="JSON", help='only items with these columns: {"brand": ["A", "B"], "price": {"max": 20}}'
    ),
    option(
        "--max_per",
        metavar="COLUMN=N...",
        multiple=True,
        callback=limits_by_column,
        help="so many items of a list at most may share a value, as in brand=2",
    ),
)
log_reading = together(
    reading,
    option("--quantity_column", metavar="NAME", help="the column whose negative rows are returns; '' for none"),
    option("--return_column", metavar="A,B", help="further columns that mark returns, where unclear; '' for none"),
    option("--ignore_events", metavar="A,B", help="event types to leave out, besides refunds and the like"),
    option("--insist", cls=Flag, help="take a file that looks wrong: cut short, shifted in time, or in another unit"),
)
cluster_address = option("--address", metavar="HOST:PORT", help="join this Ray cluster, and start no local one")
on_workers = together(
    option("--workers", type=int, help="share each batch among so many processes of Ray Train, with a GPU each if any"),
    option("--cpus_per_worker", type=float, help="CPUs, and so threads, for each worker"),
    cluster_address,
)
on_ray = together(
    option("--cpus_per_trial", type=float, help="CPUs, and so threads, for each run"),
    option("--gpus_per_trial", type=float, help="GPUs for each run, such as 0.5 to share one"),
    cluster_address,
)
side_by_side = together(
    option("--seeds", metavar="0,1,2", help="a test of differences needs two, and does better with three or more"),
    option("--transfer", cls=Flag, help="also ask whether the other domains help"),
    option("--columns", metavar="M1,M2", help="the table's metrics, such as MRR,Hit@20"),
)
request = together(
    option("--domain", metavar="NAME", help="only this domain"),
    option("--users", metavar="ID...", multiple=True, help="only these stored users"),
    option("--history", metavar="FILE", help="or new histories: user_id, item_id, domain, timestamp"),
    option("--append", cls=Flag, help="add the history's events to those that the run has of its users"),
    option("--at", metavar="TIME", help="answer as of this moment, from the events before it"),
    output_file,
)


@click.group(
    "recbole-cdsr", cls=Group, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120}
)
@click.version_option(api.__version__, message="%(version)s")
def program() -> None:
    """Cross-domain sequential recommendation on RecBole."""


@program.command(**_WITH_SETTINGS)
@model_and_data
@config_files
@option("--run_dir", metavar="DIR", help="the run's folder; an interrupted run resumes")
@data_path
@on_workers
def train(**given: Any) -> None:
    """Train a model and test it."""
    printing.metrics(api.train(**given))


@program.command(takes_settings=True)
@argument("run_dir")
@option("--output", metavar="DIR", help="write result.json and ranks.csv here")
@config_files
@own_model
def evaluate(**given: Any) -> None:
    """Score a saved run again, as with --eval_args.mode=full, --topk=20 or --exclude_seen=false."""
    printing.metrics(api.evaluate(**given))


@program.command()
@argument("name")
@option("--domain", "domains", metavar="NAME=FILE...", multiple=True, help="each domain's log")
@option("--log", metavar="FILE...", multiple=True, help="or files, folders or database URLs of one log")
@database_table
@option("--c2dsr", metavar="FOLDER", help="or a folder in the format of C2DSR's release")
@option("--dataset", metavar="NAME", help="or a data set whose events and protocol to copy, such as food_kitchen")
@item_files
@option("--target_events", metavar="A,B", help="the event types to predict, such as buy; the others are history only")
@data_path
@option("--replace", cls=Flag, help="replace the data set if it exists")
@log_reading
@option("--preset", metavar="NAME", help="a paper's preprocessing: abxi or ca-cdsr")
@option("--min_rating", type=float, help="leave out events with a lower rating")
@option("--rating_column", metavar="NAME", help="the rating column, if its name is unusual")
@option(
    "--duplicates",
    type=Choice(["keep", "exact", "first", "last"]),
    help="drop exact copies, or keep only a user's first or last event with an item",
)
@option("--users", type=Choice(["everyone", "in_all_domains"]), help="whom to keep")
@option("--min_item_events", type=int, help="leave out items with fewer events")
@option("--min_user_events", type=int, help="leave out users with fewer events")
@option("--min_domain_events", type=int, help="leave out users with fewer events in some domain")
@option("--max_length", type=int, help="keep only each user's latest events")
@option("--single_pass", cls=Flag, help="apply the filters once, and not until all of them hold")
@option("--ties", type=Choice(["hash", "file"]), help="the order of a user's events at one time")
@option("--tie_seed", type=int, help="the seed of that hash")
@option("--split_dates", metavar="DATE,DATE", help="split in time: validation from the first, test from the second")
@option("--split_column", metavar="NAME", help="or keep the split in this column: train, valid, test")
@option("--valid", metavar="[NAME=]FILE...", multiple=True, help="or keep a ready-made split: its validation events")
@option("--test", metavar="[NAME=]FILE...", multiple=True, help="and its test events")
@option("--cold_start", metavar="D1,D2", help="or hide some users' history in these domains, and test them there")
@option("--cold_share", type=float, help="the share of users for each such domain, if not 0.2")
@option("--cold_seed", type=int, help="the seed that chooses them")
def build(name: str, **given: Any) -> None:
    """Turn logs into the data set NAME."""
    printing.build_steps(name, given.get("data_path", "dataset_atomic"), api.build(name, **_with_sources(given)))


def _with_sources(given: dict[str, Any]) -> dict[str, Any]:
    """NAME=FILE entries as mappings from domains to files."""
    logs = given.keys() & {"domains", "valid", "test"} if "domains" in given else ()
    given |= {key: by_domain(key.removesuffix("s"), given[key]) for key in logs}
    return given | {key: item_sources(given[key]) for key in given.keys() & {"items", "item_vectors"}}


@program.command()
@argument("name")
@data_path
def inspect(name: str, **given: Any) -> None:
    """Show what a data set is like."""
    printing.dataset(name, api.inspect(name, **given))


def _recommender(given: dict[str, Any]) -> Any:
    return api.Recommender.load(**{key: given.pop(key) for key in given.keys() & {"run_dir", "model", "use_gpu"}})


@program.command()
@argument("run_dir")
@request
@option("--top_k", type=int, help="items for each user and domain")
@option("--exclude_seen", cls=Flag, help="leave out a history's own items, whatever the run's evaluation did")
@option("--seen", type=Choice(["only", "never"]), help="buy again, or new to you")
@option("--reasons", cls=Flag, help="add the columns reason and because_of")
@list_rules
@allow_and_block
@item_columns
@option("--use_gpu", cls=Flag, help="use a GPU if there is one")
@own_model
@log_reading
def recommend(output: str | None = None, **given: Any) -> None:
    """Recommend items from a saved run."""
    _recommender(given).write(output, **given)


@program.command()
@argument("run_dir")
@option("--item", metavar="ID...", multiple=True, required=True, help="the items to find others like")
@option("--item_domain", metavar="NAME", help="their domain, where an id is in several")
@option("--domain", metavar="NAME", help="look only in this domain")
@option("--top_k", type=int, help="similar items for each item and domain")
@option("--at", metavar="TIME", help="list only the items that are available at this moment")
@list_rules
@allow_and_block
@item_columns
@output_file
@own_model
def similar(output: str | None = None, **given: Any) -> None:
    """Find the items that go with an item."""
    _recommender(given).write_similar(output, **given)


@program.command()
@argument("run_dir")
@option("--item", metavar="ID", help="the item to find people for")
@option("--item_domain", metavar="NAME", help="its domain, where the id is in several")
@option("--domain", metavar="NAME", help="or anything in this domain")
@option("--top_k", type=int, help="how many people, if not 200")
@option("--seen", type=Choice(["only", "never"]), help="those who have had the item or the domain, or who have not")
@option("--at", metavar="TIME", help="answer as of this moment, from the events before it")
@output_file
@own_model
def audience(output: str | None = None, **given: Any) -> None:
    """Find the people for an item or a domain, with a run that has a horizon."""
    _recommender(given).write_audience(output, **given)


@program.command()
@argument("run_dir")
@request
@option("--queries", cls=Flag, help="query vectors, as --history, --users and --at also ask for")
@own_model
@log_reading
def export(output: str | None = None, **given: Any) -> None:
    """Write a run's item or query vectors, for a vector index."""
    _recommender(given).export(output, **given)


@program.command(**_WITH_SETTINGS)
@argument("source_dir")
@option("--run_dir", metavar="DIR", help="the new run's folder")
@own_model
@on_workers
def refit(**given: Any) -> None:
    """Train a run's settings on all events, held-out ones too."""
    printing.metrics(api.refit(**given))


@program.command()
@argument("source_dir")
@option("--log", metavar="FILE...", multiple=True, help="new events: files, folders or database URLs of one log")
@option("--domain", "domains", metavar="NAME=FILE...", multiple=True, help="or each domain's log")
@database_table
@item_files
@option("--forget_users", metavar="FILE", type=Path, help="remove these people: one id a line, or a table with user_id")
@option("--epochs", type=int, help="passes over the new events; 0 only refreshes histories, signals and graphs")
@option("--run_dir", metavar="DIR", help="the new run's folder")
@option("--use_gpu", cls=Flag, help="use a GPU if there is one")
@own_model
@log_reading
def update(**given: Any) -> None:
    """Make a new run from a finished one and new events, new items, or people to forget."""
    printing.update(api.update(**_with_sources(given)))


@program.command()
@argument("run_dir")
@option("--host", metavar="ADDRESS", help="if not 127.0.0.1; any but loopback needs a key in RECBOLE_CDSR_API_KEY")
@option("--port", type=int, help="if not 8000")
@option("--events", metavar="URL", help="the journal's database, if not events.db beside the run's folder")
@option("--use_gpu", cls=Flag, help="use a GPU if there is one")
@own_model
def serve(**given: Any) -> None:
    """Answer requests and take live events, over HTTP."""
    api.serve(**given)


@program.command(**_WITH_SETTINGS)
@model_and_data
@option("--space", metavar="FILE", help="a YAML space, or a shipped one such as ABXI-paper, in place of the model's")
@option("--search", type=Choice(["grid", "random", "optuna"]), help="a grid needs a list for every setting")
@option("--num_samples", type=int, help="trials of a random or Optuna search")
@option("--scheduler", type=Choice(["asha", "off"]), help="ASHA stops weak trials early")
@option("--grace_epochs", type=int, help="epochs before ASHA may stop a trial")
@option("--max_concurrent_trials", type=int, help="run fewer trials at once than there is room for")
@option("--run_dir", metavar="DIR", help="the sweep's folder; an interrupted sweep resumes")
@config_files
@on_ray
def tune(**given: Any) -> None:
    """Search settings on validation data, and test the winner."""
    printing.sweep(api.tune(**given))


@program.command(**_WITH_SETTINGS)
@option("--models", metavar="M1,M2", help="the models to compare")
@option("--experiment", metavar="FILE", help="or a YAML file of variants, or a shipped one such as ABXI-ablations")
@option("--runs", metavar="DIR...", multiple=True, help="or finished runs, or folders that hold them")
@option("--reuse", metavar="DIR...", multiple=True, help="copy equal finished runs from here, and train the others")
@option("--dataset", metavar="D1,D2", help="the data sets")
@side_by_side
@option("--ours", metavar="VARIANT", help="mark this row's leads over all others with *, and add the Improv. row")
@option("--modes", metavar="M1,M2", help="a table for each of these, such as uni999,full")
@option("--run_dir", metavar="DIR", help="the comparison's folder; an interrupted one resumes")
@config_files
@on_ray
def compare(**given: Any) -> None:
    """Run models × seeds × data sets, for a table and a report."""
    printing.comparison(api.compare(**given))


@program.command(**_WITH_SETTINGS)
@option("--models", metavar="M1,M2", help="the models to replay; Trending is always one")
@option("--experiment", metavar="FILE", help="or a YAML file of variants")
@option("--dataset", metavar="NAME", help="the data set, whose own split is ignored")
@option("--start", metavar="TIME", help="models train up to this time, and the first period begins at it")
@option("--every", metavar="LENGTH", help="the length of a period, if not 7d or the horizon: such as 12h, 1d or 2w")
@option("--end", metavar="TIME", help="stop at this time, and not at the last event")
@option("--update_epochs", type=int, help="passes over each period's events; 0 refreshes all but the weights")
@side_by_side
@option("--run_dir", metavar="DIR", help="the backtest's folder; an interrupted one resumes")
@config_files
@on_ray
def backtest(**given: Any) -> None:
    """Replay the past: rank each period's events, then update on them."""
    printing.backtest(api.backtest(**given))
