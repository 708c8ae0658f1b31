import bz2
import gzip
import json
import lzma
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from recbole_cdsr import CDSRError
from recbole_cdsr.logs import formats
from recbole_cdsr.logs.reading import LogOptions, read_log
from recbole_cdsr.logs.times import whole_epoch_times

T = 1_700_000_000
CLEAN = f'user_id,item_id,timestamp\nNA,007,{T}\nu2,"12"" pan",{T + 1}\nu2,"a,b",{T + 2}\n'
EVENTS = [["NA", "007", T * 10**9], ["u2", '12" pan', (T + 1) * 10**9], ["u2", "a,b", (T + 2) * 10**9]]
FRAME = pd.DataFrame(EVENTS, columns=["user_id", "item_id", "timestamp"])


def read(content, name="log.csv", roles=(), skipped=None, **options):
    if not isinstance(content, pd.DataFrame | Path):
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        content = name
    return (
        read_log(content, LogOptions(**options), list(roles), Counter() if skipped is None else skipped)
        .to_numpy()
        .tolist()
    )


def times(*values, **options):
    return [row[2] for row in read("user\titem\ttime\n" + "".join(f"u\ti\t{value}\n" for value in values), **options)]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";").replace("a;b", "a,b"),
        "sep=|\n" + CLEAN.replace(",", "|").replace("a|b", "a,b"),
        CLEAN.replace(",", "\t").replace("a\tb", "a,b"),
        CLEAN.replace(",", ", ").replace("a, b", "a,b"),
        CLEAN.replace('"12"" pan"', '12" pan'),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("\n", "\n\n,,\n  \n"),
        "Orders, by user, for 2023\n,,\n" + CLEAN,
        CLEAN.replace("user_id,item_id,timestamp", " Customer ID,SKU,Event-Time "),
        CLEAN.replace("\nu2", "\nuser_id,item_id,timestamp\nu2", 1),
        CLEAN.replace("timestamp", "timestamp,review").replace(f"{T}\n", f'{T},"two\nlines"\n'),
    ],
)
def test_files_as_people_save_them(text):
    assert read(text) == EVENTS


def test_every_row_without_an_event_is_counted():
    skipped = Counter()
    assert read("Title\n" + CLEAN + f"\n,,\n,x,{T}\n" + CLEAN, skipped=skipped, drop_incomplete=True) == EVENTS * 2
    assert +skipped == {"title rows": 1, "empty rows": 2, "repeated headers": 1, "rows with a missing value": 1}


def test_other_formats_and_compression():
    lines = "".join(
        json.dumps({"reviewerID": u, "asin": i, "style": {}, "unixReviewTime": t // 10**9}) + "\n" for u, i, t in EVENTS
    )
    assert read(gzip.compress(lines.encode()), "log.json.gz") == EVENTS
    for suffix, compress in {
        "bz2": bz2.compress,
        "XZ": lzma.compress,
        "zst": lambda b: pa.compress(b, "zstd", True),
    }.items():
        assert read(compress(CLEAN.encode()), f"log.csv.{suffix}") == EVENTS
    with zipfile.ZipFile("log.zip", "w") as archive:
        archive.writestr("log.csv", CLEAN)
    dated = FRAME.assign(timestamp=pd.to_datetime(FRAME["timestamp"], utc=True).dt.tz_convert("Asia/Tokyo"))
    dated.to_parquet("log.parquet")
    assert read(Path("log.zip")) == read(Path("log.parquet")) == read(FRAME) == read(dated) == EVENTS
    assert read(CLEAN.encode("utf-16"), encoding="utf-16") == EVENTS


def test_inter_files_have_no_quoting():
    assert read('user_id:token\titem_id:token\ttimestamp:float\nu\t"a\t5.0\nu\tb"\t6.0\n', "x.inter") == [
        ["u", '"a', 5e9],
        ["u", 'b"', 6e9],
    ]


def test_numeric_ids_become_their_digits():
    assert read('{"user": 12345678901234567890, "item": 1.50, "time": 1}', "x.jsonl") == [
        ["12345678901234567890", "1.50", 1e9]
    ]
    frame = pd.DataFrame({"user": [7.0, None], "item": [8, 9], "time": [1, 2]})
    assert read(frame, drop_incomplete=True) == [["7", "8", 1e9]]
    with pytest.raises(CDSRError, match="floating-point"):
        read(frame.assign(user=2.0**60))


def test_a_file_without_a_header_needs_its_layout():
    text = f"B1,U1,5.0,{T}\n"
    with pytest.raises(CDSRError, match="--layout"):
        read(text)
    assert (
        read(text, layout="amazon2018")
        == read("Title\n" + text, columns="item,user,,time")
        == [["U1", "B1", T * 10**9]]
    )
    assert read(text, layout="amazon2014")[0][:2] == ["B1", "U1"]


def test_named_columns():
    text = "buyer,thing,moment\nu,i,1\n"
    assert read(text, user_column="buyer", item_column="Thing", time_column="moment") == [["u", "i", 1e9]]
    with pytest.raises(CDSRError, match=r"no column 'byer'\. Columns found: buyer, thing, moment"):
        read(text, user_column="byer", item_column="thing", time_column="moment")


@pytest.mark.parametrize(
    "text",
    [
        *(
            T,
            T * 1000,
            T * 10**6,
            T * 10**9,
            f"{T}.000",
            f" {T} ",
            "1.7e9",
            "1,700,000,000",
            "1.700.000.000,0",
            f"{T},0",
        ),
        *("2023-11-14T22:13:20Z", "2023-11-14 22:13:20", "2023-11-15T00:13:20+02:00", "2023/11/14 22:13:20 UTC"),
        *("14.11.2023 22:13:20", "11/14/2023 10:13:20 PM", "Nov 14, 2023 22:13:20", "14 November 2023 22:13:20"),
        *("Tue, 14 Nov 2023 17:13:20 -0500", "2023-11-15 00:13:20 GMT+2", "20231114221320", "14-Nov-2023 22:13:20"),
    ],
)
def test_spellings_of_one_time(text):
    assert times(text) == [T * 10**9]


@pytest.mark.parametrize(
    "value", [0, 5, 20240131, 202401311200, 20240131120000, T, T * 10**3, T * 10**6, T * 10**9, -T]
)
def test_the_shortcut_for_integers_agrees_with_the_parser_or_declines(value):
    found = whole_epoch_times(np.array([value]))
    assert found.tolist() == times(value) if found is not None else value < 0 or str(value).startswith("2024")


def test_times_keep_their_full_precision():
    expected = [T * 10**9 + 1, T * 10**9 + 123_456_789]
    assert times(f"{T}.000000001", f"{T}.123456789") == times(*expected) == expected
    assert times("2023-11-14T22:13:20.000000001Z", "2023-11-14T22:13:20.123456789Z") == expected


def test_the_file_or_the_user_settles_what_is_ambiguous():
    april = pd.Timestamp("2024-04-03").value
    assert times("03/04/2024", "13/04/2024")[0] == times("04/03/2024", "04/13/2024")[0] == april
    assert times("03/04/24", time_format="%d/%m/%y") == times("20240403") == [april]
    assert times("2024-04-03 02:00", "2024-04-03T00:00Z", timezone="Europe/Paris") == [april, april]
    assert times(1500, time_unit="ms") == [1.5e9]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["01/01/2024", "03/04/2024"], r"log\.csv, line 3: the time '03/04/2024' is ambiguous.*--time_format"),
        (["13/04/2024", "04/13/2024"], "line 3.*month first"),
        (["03/04/24"], "four-digit year"),
        (["12:30:00"], "four-digit year"),
        (["now"], "four-digit year"),
        (["March 2024"], "four-digit year"),
        (["2024-01-01", "2024-02-30"], "line 3.*not a date"),
        (["2024-01-01", "2024-13-01"], "line 3.*not a date"),
        (["2024-01-01", "9999-12-31"], "line 3"),
        (["2024-01-01 10:00 EST"], "not a date"),
        (["2024-01-01T10:00Z", "2024-01-01T10:00"], "line 3.*--timezone"),
        ([T, T, T * 1000], "line 4.*--time_unit"),
        ([T * 1000, T * 1000, T], "line 4.*--time_unit"),
        (["1.36581E+12"], "rounded by a spreadsheet"),
        (["45365.42"], "day number"),
        (["1,234"], "ambiguous"),
        ([T, "oops"], "line 3"),
        ([T, "inf"], "line 3"),
        ([T, ""], "line 3.*--drop_incomplete"),
    ],
)
def test_ambiguous_or_broken_times(values, message):
    with pytest.raises(CDSRError, match=message):
        times(*values)


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "x.csv", "is empty"),
        (CLEAN + "u,a,b,5\n", "x.csv", "line 5 has 4 cells"),
        (CLEAN + 'u,"open,5\nu,i,6\n', "x.csv", "line 5.*must end with one"),
        (CLEAN + 'u,"a\tb",5\n', "x.csv", "line 5.*tab"),
        (CLEAN + "Total\n", "x.csv", "line 5.*missing"),
        ("user,item,date,time\nu,i,2024-01-01,10:00\n", "x.csv", "could each be the time"),
        ("user,item,time\nu,café,1\n".encode("cp1252"), "x.csv", "--encoding"),
        (CLEAN.encode("utf-16"), "x.csv", "--encoding"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "x.csv.gz", "Cannot read"),
        ('[{"user": 1}]', "x.json", "JSON Lines"),
        ('{"user": [1], "item": 1, "time": 1}', "x.json", "line 1"),
        ("text", "x.parquet", "Cannot read"),
        ("PK", "x.xlsx", "Save it as CSV"),
    ],
)
def test_broken_files(content, name, message):
    with pytest.raises(CDSRError, match=message):
        read(content, name)


def test_a_log_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(formats, "MAX_EVENTS", 2)
    for log in (CLEAN, FRAME):
        with pytest.raises(CDSRError, match="limit of 2 events"):
            read(log)


def test_real_files_of_each_amazon_layout(real_data):
    for path in sorted((real_data / "formats").iterdir()):
        users, items, moments, _ = zip(*read(path, roles=["rating"], layout="amazon2018"), strict=True)
        assert len(users) == 200 and all(user.startswith("U") for user in users)
        assert all(1996 <= year <= 2023 for year in pd.to_datetime(list(moments)).year)
        assert path.name != "amazon2014_header.csv" or items[0].startswith("0")
