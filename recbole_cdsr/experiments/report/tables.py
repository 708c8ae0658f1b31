"""Results as rows of cells, which each format then writes in its own way."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from recbole_cdsr.errors import printable
from recbole_cdsr.experiments.report.significance import SIGNIFICANCE

KNOWS_TIME_MARK = "‡"
KNOWS_TIME_NOTE = f"{KNOWS_TIME_MARK} marks a model that knows the time of the request and the events up to it."
_RECONSTRUCTED_NOTE = "A reconstructed model was built from a description, without its authors' code or equations."
NO_FIGURE = "–"
_LEFT_OUT_NOTE = "A row of dashes is a model that cannot run on this data set."
_PLACES_NOTE = "The best is bold and the runner-up underlined."
_DAGGER_NOTE = (
    f"† marks a difference from the best at p < {SIGNIFICANCE}, over the choice of users and of seeds, with Holm's "
    "correction."
)
_STAR_NOTE = (
    f"* marks a lead over every other row in its column at p < {SIGNIFICANCE}, over the choice of users and of seeds. "
    "Each column is tested on its own."
)
_IMPROVEMENT_NOTE = "Improv. is the gain of the last model over the best other."
_UNTESTED_NOTE = (
    "Where either model has one seed, it is unknown whether a difference is more than the choice of seed, and no test "
    "is made."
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
    labels: int = 1  # how many of the first columns hold names
    extras: int = 0  # how many of the last a printed page may do without
    footer: int = 0  # how many of the last rows sum the others up
    flush_right: bool = False  # for figures that differ in their numbers of digits, and have no marks
    places_note: str = ""  # for the formats that can show bold and underlined text

    @property
    def note_with_places(self) -> str:
        return f"{self.note} {self.places_note}".strip()

    @property
    def header(self) -> list[str]:
        return [f"{group} {name}".strip() for group, name in self.columns]


def one_line(name: str) -> str:
    """For formats in which a line break would end a row."""
    return " ".join(printable(name).split())


def _key(kind: str, frame: pd.DataFrame) -> str:
    return f"{kind}-{frame['dataset'].iloc[0]}-{frame['mode'].iloc[0]}"


def name_cell(variant: str, caveats: Mapping[str, Any]) -> Cell:
    name = f"{variant} (reconstructed)" if caveats["reconstructed"] else variant
    return Cell(name, mark=KNOWS_TIME_MARK if caveats["knows_request_time"] else "")


def with_caveats(frame: pd.DataFrame, *sentences: str, tested: bool = True) -> str:
    caveats = {"knows_request_time": KNOWS_TIME_NOTE, "reconstructed": _RECONSTRUCTED_NOTE}
    caveats = {"too_few_seeds": _UNTESTED_NOTE} | caveats if tested else caveats
    return " ".join([*sentences, *(text for column, text in caveats.items() if frame[column].any())])


def _results_note(results: pd.DataFrame, has_gaps: bool) -> str:
    fewest, most = results["seeds"].agg(["min", "max"])
    seeds = f"{fewest} to {most}" if fewest < most else most
    kind = f"as mean ± standard deviation over {seeds} seeds" if most > 1 else "from one seed"
    sentences = [f"Test metrics, {kind}."]
    if "ours" in results:
        if results["lead_p_value"].notna().any():
            sentences.append(_STAR_NOTE)
        sentences.append(_IMPROVEMENT_NOTE)
    elif results["p_value"].notna().any():
        sentences.append(_DAGGER_NOTE)
    if has_gaps:
        sentences.append(_LEFT_OUT_NOTE)
    return with_caveats(results, *sentences)


def _spread(row: Any) -> str:
    return f"{row.std:.4f}" if row.seeds > 1 else ""


def _mark(row: Any) -> str:
    if hasattr(row, "ours"):
        return "*" if row.significant_lead else ""
    return "†" if row.p_value < SIGNIFICANCE else ""


def _results_row(own: pd.DataFrame) -> list[Cell]:
    first = own.iloc[0]
    cells = [name_cell(first["model"], first)]
    for row in own.itertuples():
        cells.append(Cell(f"{row.mean:.4f}", row.place, _spread(row), _mark(row)) if row.targets else Cell("n/a"))
    return [*cells, Cell(str(first["seeds"])), Cell(f"{first['training_seconds']:.0f}")]


def _improvement_row(ours: pd.DataFrame) -> list[Cell]:
    gains = ["n/a" if pd.isna(gain) else f"{gain:+z.2%}" for gain in ours["improvement"]]
    return [Cell(text) for text in ("Improv.", *gains, "", "")]


def results_cells(title: str, results: pd.DataFrame, left_out: Iterable[Cell] = ()) -> Table:
    """`left_out` has the names of the rows without figures.

    Where one row is ours, the table is a paper's. That row comes last, and a domain without targets has no columns.
    """
    others, last_rows = results, []
    if "ours" in results:
        results = results[results["targets"] > 0]
        ours, others = results[results["ours"]], results[~results["ours"]]
        last_rows = [_results_row(ours), _improvement_row(ours)]
    metrics = dict.fromkeys(zip(results["domain"], results["metric"], strict=True))
    columns = [("", "Model"), *metrics, ("", "Seeds"), ("", "Training (s)")]
    rows = [_results_row(own) for _, own in others.groupby("model", sort=False)]
    gaps = [[name, *[Cell(NO_FIGURE)] * (len(columns) - 1)] for name in left_out]
    return Table(
        _key("results", results),
        title,
        _results_note(results, bool(gaps)),
        columns,
        rows + gaps + last_rows,
        extras=2,
        footer=1 if last_rows else 0,
        places_note=_PLACES_NOTE,
    )


def worth_cells(title: str, worth: pd.DataFrame) -> Table:
    """`worth` has a row for each blended variant, signal and domain."""
    rows, domains = [], list(worth["domain"].unique())
    for (model, signal), own in worth.groupby(["model", "signal"], sort=False):
        figures = [Cell(f"{row.mean:+z.4f}", spread=_spread(row)) for row in own.itertuples()]
        rows.append([name_cell(str(model), own.iloc[0]), Cell(str(signal)), Cell(own["metric"].iloc[0]), *figures])
    columns = [("", name) for name in ("Model", "Signal", "Metric", *domains)]
    note = with_caveats(worth, _WORTH_NOTE, tested=False)
    return Table(_key("signals", worth), f"What is each signal worth? {title}", note, columns, rows, labels=3)


def transfer_cells(title: str, transfer: pd.DataFrame) -> Table:
    rows = []
    for row in transfer.itertuples():
        interval = "n/a" if pd.isna(row.low) else f"{row.low:+z.4f} to {row.high:+z.4f}"
        texts = row.domain, f"{row.all_domains:.4f}", f"{row.own_domain:.4f}", f"{row.gain:+z.4f}", interval, row.answer
        rows.append([name_cell(row.model, row._asdict()), *map(Cell, texts)])
    metric = transfer["metric"].iloc[0]
    names = ["Model", "Domain", f"{metric}, all domains", f"{metric}, own domain", "Gain", "95% interval", "Answer"]
    title, note = f"Does the other domain help? {title}", with_caveats(transfer, _TRANSFER_NOTE)
    return Table(_key("transfer", transfer), title, note, [("", name) for name in names], rows, labels=2)
