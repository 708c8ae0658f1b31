"""What each command prints of its function's result."""

from pathlib import Path
from typing import Any

from rich.text import Text

from recbole_cdsr.console import print_table, shows_styles

_LEVEL, _FEW_TARGETS = 0.01, 200
_SLICES = {"refreshed": "everyone", "newcomers": "newcomers", "repeats": "repeats", "first_time": "first-time items"}
_FRESHNESS = {"live": ", live", "daily": ", refreshed daily"}


def metrics(result: dict[str, Any]) -> None:
    from recbole_cdsr.config.settings import METRIC_SPELLING  # too slow to import for --help
    from recbole_cdsr.experiments.report.tables import KNOWS_TIME_MARK, KNOWS_TIME_NOTE

    if not result["test"]:
        print("This run trained on all events, so it has no metrics.")
        return
    columns = [(split, domain) for split in ("valid", "test") for domain in result[split]]
    rows = []
    for name in dict.fromkeys(name for split, domain in columns for name in result[split][domain]):
        values = [result[split][domain].get(name) for split, domain in columns]
        is_rare_count = name != "targets" and all(isinstance(value, int) for value in values)
        if any(values) or not is_rare_count:
            metric, at, k = name.partition("@")
            rows.append([METRIC_SPELLING.get(metric, metric.replace("_", " ")) + at + k, *values])
    mode = result["protocol"]["mode"]
    candidates = "the whole domain" if mode == "full" else f"{mode.removeprefix('uni')} sampled negatives"
    mark = f" {KNOWS_TIME_MARK}" * bool(result.get("knows_request_time"))
    title = f"{result['model']}{mark} on {result['dataset']}, ranked against {candidates}\n{result['description']}"
    print_table(title.strip(), ["", *(f"{split}\n{domain}" for split, domain in columns)], rows)
    if sample := result.get("valid_sample"):
        print(f"Validation is on a fixed sample of {sample['targets']:,} of its {sample['of']:,} targets.")
    if "horizon_seconds" in result["protocol"]:
        print("Each list is made at the start of one period, and is scored on all that its user takes in that period.")
    elif isinstance(result["protocol"].get("split"), dict):
        print("These figures are with live events: each request has all events up to its time.")
    if mark:
        print(KNOWS_TIME_NOTE)
    blend = result.get("blend", {})
    if blend.get("fitted_on") and blend.get("worth"):
        domains = blend["cross_validated"]
        rows = [[signal, *(f"{gain:+z.4f}" for gain in gains.values())] for signal, gains in blend["worth"].items()]
        title = f"What each signal adds to all the others: validation {blend['metric']}, cross-validated"
        print_table(title, ["", *domains], [*rows, ["all together", *domains.values()]])
        print("The first table's validation figures are of the targets that the blend was fitted on, and so run high.")
        if "shortlisted" in blend:
            print(f"{blend['shortlisted']:.0%} of those targets are among the candidates that the signals propose.")
        if blend.get("model_helps") is False:
            print(
                f"{result['model']}'s network adds under 1% here, or no more than chance. The signals alone are "
                "far quicker: --model=Trending --blend=true --use_text=auto"
            )
    title = "Beside lists that need no model, in the test"
    if "baselines" in result and (better := _beside_baselines(result, result["baselines"], title)):
        lists = " and ".join(f"{name} in {domain}" for domain, name in better.items())
        print(f"Serve {lists}, or try `tune`." if blend else "Try --model=ABXILive, which adds these signals.")
    if "baselines" not in result and (slices := {name: result[name] for name in _SLICES if name in result}):
        _table_of_slices("In the test", result["model"], [], slices)
    if found := result.get("probabilities"):
        bands = {"all": found["all"], "the tenth with the highest scores": found["top_tenth"]}
        rows = [
            [name, *(f"{own[key]:,.0f}" for key in ("pairs", "expected", "observed"))] for name, own in bands.items()
        ]
        title = f"The listed items of {found['users']:,} users, and how many of them were taken in the test"
        print_table(title, ["", "listed", "expected", "observed"], rows)


def _beside_baselines(result: dict[str, Any], found: dict[str, Any], title: str) -> dict[str, str]:
    """The best list of each domain in which the model, with live events, is behind it."""
    model = result["model"]
    if "blend" in result and model in found["lists"]:
        model += " with the blend"
    lists = [name for name in found["lists"] if name != model]
    slices = {"all": found} | {name: found[name] for name in _SLICES if name in found}
    _table_of_slices(title, model, lists, slices)
    if not lists:
        return {}
    better = {}
    for domain in found["model"]:
        verdict, best, margin = _against_best_list(found, lists, domain)
        if verdict == "BEHIND":
            better[domain] = best
        rival = f"the best list, {best}" if len(lists) > 1 else best
        sentences = f"In {domain}, {model} is {verdict} {rival}{margin}."
        if "refreshed" in found:
            verdict, best, margin = _against_best_list(found["refreshed"], lists, domain)
            sentences += f" Refreshed daily, it is {verdict} {best}{margin}."
        print(sentences)
    if found["targets"] < _FEW_TARGETS * len(found["model"]):
        print("With so few targets, chance decides much of this.")
    return better


def _table_of_slices(title: str, model: str, lists: list[str], slices: dict[str, dict[str, Any]]) -> None:
    from recbole_cdsr.data.targets import NEWCOMERS_IN_WORDS  # too slow to import for --help

    rows = []
    for name, figures in slices.items():
        people = _SLICES.get(name, "everyone")
        label = people + _FRESHNESS.get(figures.get("freshness", ""), "")
        for domain, value in figures["model"].items():
            of_lists = [figures["lists"][each][domain] for each in lists]
            rows.append([label, domain, f"{figures['targets_by_domain'][domain]:,}", value, *of_lists])
            label = ""
    metric = next(iter(slices.values()))["metric"]
    print_table(f"{title}: {metric}", ["", "", "targets", model, *lists], rows, labels=2)
    if "refreshed" in slices:
        print("Live lists have all events up to the request. Daily ones are made at midnight, and stand for the day.")
    if "newcomers" in slices:
        print(NEWCOMERS_IN_WORDS)


def _against_best_list(figures: dict[str, Any], lists: list[str], domain: str) -> tuple[str, str, str]:
    """How the model stands, the list's name, and any margin."""
    best = max(lists, key=lambda name: figures["lists"][name][domain])
    value, rival = figures["model"][domain], figures["lists"][best][domain]
    if abs(value - rival) <= _LEVEL * rival:
        return "level with", best, ""
    margin = f" ({value / rival - 1:+.0%})" if rival else ""
    return "ahead of" if value > rival else "BEHIND", best, margin


def update(result: dict[str, Any]) -> None:
    found = result["update"]
    print_table(
        f"Updated {result['model']}", ["", "count"], [(step, f"{count:,}") for step, count in found["counts"].items()]
    )
    if "drift" in found:
        _beside_baselines(result, found["drift"], "How the old run ranked the new events")
        if (share := found["drift"].get("share_of_period", 1)) < 1:
            print(f"The new events cover {share:.0%} of the period that the lists stand for.")


def build_steps(name: str, place: str, counts: dict[str, int]) -> None:
    *steps, kept = counts.items()
    rows = [
        (step, f"{count:,}") if index == 0 else (f"left out: {step}", f"{count:,}")
        for index, (step, count) in enumerate(steps)
    ]
    print_table(f"Built {name} in {place}", ["step", "rows"], [*rows, (kept[0], f"{kept[1]:,}")])


def dataset(name: str, found: dict[str, Any]) -> None:
    def shown(figure: str, value: float) -> str:
        return (
            f"{value:.1%}"
            if figure.startswith("share")
            else f"{value:,.1f}"
            if isinstance(value, float)
            else f"{value:,}"
        )

    several = len(found["domains"]) > 1
    columns = [*found["domains"].values(), *[found["total"]] * several]
    rows = [[figure, *(shown(figure, column[figure]) for column in columns)] for figure in found["total"]]
    split = "in time at " + " and ".join(found["split"]["TS"]) if isinstance(found["split"], dict) else found["split"]
    title = f"{name} (split: {split}; order of ties: {found['ties']})\n{found['description']}"
    print_table(title.strip(), ["", *found["domains"], *["all"] * several], rows)
    titles = {
        "shared users": f"Users in both domains ({found['users in all domains']:,} are in all)",
        "transitions": "Transitions from the row's domain to the column's",
    }
    for key, title in titles.items() if several else ():
        rows = [[domain, *(f"{count:,}" for count in counts.values())] for domain, counts in found[key].items()]
        print_table(title, ["", *found["domains"]], rows)


def sweep(outcome: dict[str, Any]) -> None:
    trials = outcome["trials"].drop(columns="error")
    settings = trials.columns[2:-3]
    trials[settings] = trials[settings].map(lambda value: f"{value:.4g}" if isinstance(value, float) else str(value))
    print_table(
        "Trials, best first", list(trials), trials.astype(object).where(trials.notna(), None).to_numpy(), labels=2
    )
    metrics(outcome["result"])
    best = Path(outcome["run_dir"], "best")
    print(f"\nThe winner's settings are in {best}.yaml, and its run in {best}")


def comparison(outcome: dict[str, Any]) -> None:
    for table in outcome["tables"]:
        styles = {1: "bold", 2: "underline"}
        rows = [[Text(cell.text, styles.get(cell.place, "")) for cell in row] for row in table.rows]
        print_table(table.title, ["\n".join(column).strip() for column in table.columns], rows, table.labels)
        print(table.note_with_places if shows_styles() else table.note)
    print(f"\nThe tables and report.html are in {outcome['run_dir']}")


def backtest(outcome: dict[str, Any]) -> None:
    comparison(outcome)
    for variant, (run, *_) in outcome["runs"].items():
        print(f"The last run of {variant} is {run}")
