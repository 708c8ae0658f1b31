"""Each command calls one public function, and prints what it returns."""

from pathlib import Path
from typing import Any

from rich.text import Text

import recbole_cdsr as api
from recbole_cdsr.config.settings import METRIC_SPELLING
from recbole_cdsr.console import print_table
from recbole_cdsr.errors import CDSRError
from recbole_cdsr.storage import refuse_overwriting, write_table

_COUNTS = ("targets", "repeated_misses", "without_history", "short_of_negatives")


def _print_metrics(result: dict[str, Any]) -> None:
    if not result["test"]:
        print("This run trained on all events, so it has no metrics.")
        return
    columns = [(split, domain) for split in ("valid", "test") for domain in result[split]]
    rows = []
    for name in next(iter(result["test"].values())):
        values = [result[split][domain][name] for split, domain in columns]
        if name not in _COUNTS[1:] or any(values):
            metric, at, k = name.partition("@")
            rows.append([METRIC_SPELLING.get(metric, metric.replace("_", " ")) + at + k, *values])
    mode = result["protocol"]["mode"]
    candidates = "the whole domain" if mode == "full" else f"{mode.removeprefix('uni')} sampled negatives"
    title = f"{result['model']} on {result['dataset']}, ranked against {candidates}\n{result['description']}"
    print_table(title.strip(), ["", *(f"{split}\n{domain}" for split, domain in columns)], rows)


def _with_config_files(arguments: dict[str, Any]) -> dict[str, Any]:
    """RecBole's users put several files in one quoted argument."""
    given = arguments.get("config_files", [])
    files = [file for text in given for file in ([text] if Path(text).exists() else text.replace(",", " ").split())]
    return arguments | {"config_files": files}


def train(**arguments: Any) -> None:
    _print_metrics(api.train(**_with_config_files(arguments)))


def evaluate(**arguments: Any) -> None:
    _print_metrics(api.evaluate(**_with_config_files(arguments)))


def refit(**arguments: Any) -> None:
    _print_metrics(api.refit(**arguments))


def _by_domain(option: str, entries: list[str]) -> dict[str, list[str]]:
    files: dict[str, list[str]] = {}
    for entry in entries:
        domain, equals, file = entry.partition("=")
        if not (equals and file):
            raise CDSRError(f"--{option} takes NAME=FILE, such as food=food.csv, and got '{entry}'.")
        files.setdefault(domain, []).append(str(Path(file).expanduser()))
    return files


def build(name: str, domain: list[str] | None = None, **arguments: Any) -> None:
    if domain:
        arguments["domains"] = _by_domain("domain", domain)
        arguments |= {split: _by_domain(split, arguments[split]) for split in ("valid", "test") if split in arguments}
    *steps, kept = api.build(name, **arguments).items()
    rows = [
        (step, f"{count:,}") if index == 0 else (f"left out: {step}", f"{count:,}")
        for index, (step, count) in enumerate(steps)
    ]
    print_table(
        f"Built {name} in {arguments.get('data_path', 'dataset_atomic')}",
        ["step", "rows"],
        [*rows, (kept[0], f"{kept[1]:,}")],
    )


def inspect(name: str, **arguments: Any) -> None:
    found = api.inspect(name, **arguments)

    def shown(figure: str, value: float) -> str:
        return (
            f"{value:.1%}"
            if figure.startswith("share")
            else f"{value:,.1f}"
            if isinstance(value, float)
            else f"{value:,}"
        )

    columns = [*found["domains"].values(), found["total"]]
    rows = [[figure, *(shown(figure, column[figure]) for column in columns)] for figure in found["total"]]
    split = "in time at " + " and ".join(found["split"]["TS"]) if isinstance(found["split"], dict) else found["split"]
    title = f"{name} (split: {split}; order of ties: {found['ties']})\n{found['description']}"
    print_table(title.strip(), ["", *found["domains"], "all"], rows)
    titles = {
        "shared users": f"Users in both domains ({found['users in all domains']:,} are in all)",
        "transitions": "Transitions from the row's domain to the column's",
    }
    for key, title in titles.items():
        rows = [[domain, *(f"{count:,}" for count in counts.values())] for domain, counts in found[key].items()]
        print_table(title, ["", *found["domains"]], rows)


def recommend(
    run_dir: str, model: str | None = None, use_gpu: Any = True, output: str | None = None, **arguments: Any
) -> None:
    arguments |= {key: Path(arguments[key]) for key in ("allow", "block") if key in arguments}
    api.Recommender.load(run_dir, model, use_gpu).write(output, **arguments)


def export(
    run_dir: str, model: str | None = None, output: str | None = None, queries: bool = False, **arguments: Any
) -> None:
    from recbole_cdsr.runs.folder import RunFolder

    refuse_overwriting(output, [arguments.get("history"), *RunFolder(run_dir).table_files])
    recommender = api.Recommender.load(run_dir, model)
    if queries or arguments.keys() & {"history", "users"}:
        write_table([recommender.query_vectors(**arguments)], output)
    else:
        write_table([recommender.item_vectors(arguments.get("domain"))], output)


def tune(**arguments: Any) -> None:
    sweep = api.tune(**_with_config_files(arguments))
    trials = sweep["trials"].drop(columns="error")
    settings = trials.columns[2:-3]
    trials[settings] = trials[settings].map(lambda value: f"{value:.4g}" if isinstance(value, float) else str(value))
    print_table(
        "Trials, best first", list(trials), trials.astype(object).where(trials.notna(), None).to_numpy(), labels=2
    )
    _print_metrics(sweep["result"])
    best = Path(sweep["run_dir"], "best")
    print(f"\nThe winner's settings are in {best}.yaml, and its run in {best}")


def compare(**arguments: Any) -> None:
    comparison = api.compare(**_with_config_files(arguments))
    for table in comparison["tables"]:
        styles = {1: "bold", 2: "underline"}
        rows = [[Text(cell.text, styles.get(cell.place, "")) for cell in row] for row in table.rows]
        print_table(table.title, table.header, rows, table.labels)
        print(table.note)
    print(f"\nThe tables and report.html are in {comparison['run_dir']}")
