"""Results as rows of cells, which each format then writes in its own way."""

from dataclasses import dataclass

import pandas as pd

from recbole_cdsr.experiments.report.significance import SIGNIFICANCE

KNOWS_TIME_MARK = "‡"
KNOWS_TIME_NOTE = f"{KNOWS_TIME_MARK} marks a model that knows the time of the request and the events up to it."
_RESULTS_NOTE = "Test metrics, as mean ± standard deviation over seeds. The best is bold and the runner-up underlined."
_DAGGER_NOTE = (
    f"† marks a difference from the best at p < {SIGNIFICANCE}, over the choice of users and of seeds, with Holm's "
    "correction."
)
_UNTESTED_NOTE = (
    "Where either model has one seed, it is unknown whether a difference is more than the choice of seed, and no test "
    "is made: use three seeds or more."
)
_WORTH_NOTE = (
    "What the blend loses on validation targets when it is fitted without the signal. Each half of the users is scored "
    "with the other half's weights. Signals overlap, so the figures do not add up."
)
_TRANSFER_NOTE = (
    "The same model with all of a user's history, and with only the target domain's. "
    "The 95% confidence interval covers the choice of users and of seeds."
)


@dataclass(frozen=True)
class Cell:
    value: str
    place: int = 0  # 1 for the best and 2 for the runner-up
    spread: str = ""
    mark: str = ""

    @property
    def text(self) -> str:
        return " ".join(filter(None, [self.value, self.spread and f"± {self.spread}", self.mark]))


@dataclass(frozen=True)
class Table:
    key: str  # for references to it
    title: str
    note: str
    columns: list[tuple[str, str]]  # the group, which may be empty, and the name
    rows: list[list[Cell]]
    labels: int = 1  # how many columns hold names

    @property
    def header(self) -> list[str]:
        return [f"{group} {name}".strip() for group, name in self.columns]


def _key(kind: str, frame: pd.DataFrame) -> str:
    return f"{kind}-{frame['dataset'].iloc[0]}-{frame['mode'].iloc[0]}"


def _note(frame: pd.DataFrame, *sentences: str) -> str:
    caveats = {"too_few_seeds": _UNTESTED_NOTE, "knows_request_time": KNOWS_TIME_NOTE}
    return " ".join([*sentences, *(text for column, text in caveats.items() if frame[column].any())])


def results_cells(title: str, results: pd.DataFrame) -> Table:
    rows = []
    for model, own in results.groupby("model", sort=False):
        cells = [Cell(str(model), mark=KNOWS_TIME_MARK * bool(own["knows_request_time"].any()))]
        for row in own.itertuples():
            spread, mark = f"{row.std:.4f}" * (row.seeds > 1), "†" * (row.p_value < SIGNIFICANCE)
            cells.append(Cell(f"{row.mean:.4f}", row.place, spread, mark) if row.targets else Cell("n/a"))
        rows.append([*cells, Cell(str(row.seeds)), Cell(f"{row.training_seconds:.0f}")])
    metrics = list(dict.fromkeys(zip(results["domain"], results["metric"], strict=True)))
    note = _note(results, _RESULTS_NOTE, *[_DAGGER_NOTE] * bool(results["p_value"].notna().any()))
    return Table(
        _key("results", results), title, note, [("", "Model"), *metrics, ("", "Seeds"), ("", "Training (s)")], rows
    )


def worth_cells(title: str, worth: pd.DataFrame) -> Table:
    """`worth` has a row for each blended variant, signal and domain."""
    rows, domains = [], list(worth["domain"].unique())
    for (model, signal), own in worth.groupby(["model", "signal"], sort=False):
        figures = [Cell(f"{row.mean:+.4f}", spread=f"{row.std:.4f}" * (row.seeds > 1)) for row in own.itertuples()]
        name = Cell(str(model), mark=KNOWS_TIME_MARK * bool(own["knows_request_time"].any()))
        rows.append([name, Cell(str(signal)), Cell(own["metric"].iloc[0]), *figures])
    columns = [("", name) for name in ("Model", "Signal", "Metric", *domains)]
    note = " ".join([_WORTH_NOTE, *[KNOWS_TIME_NOTE] * bool(worth["knows_request_time"].any())])
    return Table(_key("signals", worth), f"What is each signal worth? {title}", note, columns, rows, labels=3)


def transfer_cells(title: str, transfer: pd.DataFrame) -> Table:
    rows = []
    for row in transfer.itertuples():
        interval = "n/a" if pd.isna(row.low) else f"{row.low:+.4f} to {row.high:+.4f}"
        texts = row.domain, f"{row.all_domains:.4f}", f"{row.own_domain:.4f}", f"{row.gain:+.4f}", interval, row.answer
        rows.append([Cell(row.model, mark=KNOWS_TIME_MARK * row.knows_request_time), *map(Cell, texts)])
    metric = transfer["metric"].iloc[0]
    names = ["Model", "Domain", f"{metric}, all domains", f"{metric}, own domain", "Gain", "95% interval", "Answer"]
    title, note = f"Does the other domain help? {title}", _note(transfer, _TRANSFER_NOTE)
    return Table(_key("transfer", transfer), title, note, [("", name) for name in names], rows, labels=2)
