"""Files that list items: one id a line, or a table with an item column and perhaps a domain column."""

import csv
from pathlib import Path

from recbole_cdsr.config.settings import validated
from recbole_cdsr.errors import CDSRError
from recbole_cdsr.logs.formats import find_dialect, opened_text
from recbole_cdsr.logs.reading import LogOptions


def read_item_list(path: Path, encoding: str = "utf-8") -> list[str | tuple[str, str]]:
    options = validated(LogOptions, {"encoding": encoding})
    with opened_text(path, options.encoding) as text:
        lines = list(text)
    if not "".join(lines).strip():
        return []
    dialect, start = find_dialect(lines[:100], ["item", "domain"], options)
    try:
        header, *rows = csv.reader(lines[start:], strict=True, **dialect)
        if not options.recognised(["item"], header):
            rows = [[cell for cell in row if cell.strip()] for row in csv.reader(lines, strict=True, **dialect)]
            if any(len(row) > 1 for row in rows):
                raise CDSRError(f"{path} has several columns. Give it a header with item_id, or list one id a line.")
            return [row[0] for row in rows if row]
    except csv.Error as error:
        raise CDSRError(f'{path}: {error}. A value that starts with " must end with one.') from None
    roles = ["item", "domain"] if options.recognised(["domain"], header) else ["item"]
    positions = options.resolve(roles, header, str(path)).values()
    entries = [[row[index] if index < len(row) else "" for index in positions] for row in rows if row != header]
    return [(domain[0], item) if domain and domain[0].strip() else item for item, *domain in entries if item.strip()]
