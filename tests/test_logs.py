import bz2
import csv
import gzip
import json
import lzma
import zipfile
from collections import Counter
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recbole_cdsr import CDSRError
from recbole_cdsr.ingest import files, records, rows
from recbole_cdsr.ingest.reading import LogOptions, read_log
from recbole_cdsr.ingest.times import TimeOptions, parse_moment

T = 1_700_000_000
CLEAN = f'user_id,item_id,timestamp\nNA,007,{T}\nu2,"12"" pan",{T + 1}\nu2,"a,b",{T + 2}\n'
EVENTS = [["NA", "007", T * 10**9], ["u2", '12" pan', (T + 1) * 10**9], ["u2", "a,b", (T + 2) * 10**9]]
FRAME = pd.DataFrame(EVENTS, columns=["user_id", "item_id", "timestamp"])


def read(content, name="log.csv", roles=(), skipped=None, **options):
    if isinstance(content, str | bytes):
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        content = name
    columns = read_log(content, LogOptions(**options), roles, Counter() if skipped is None else skipped)
    return [
        list(row) for row in zip(*(columns[role].tolist() for role in ("user", "item", "time", *roles)), strict=True)
    ]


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
    with pytest.raises(CDSRError, match="layout="):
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
        *("20231114T221320Z", "Tue Nov 14 22:13:20 +0000 2023", "2023-11-14 10:13:20 p.m.", "2023-11-14 21:13:20 −01"),
        *("14/Nov/2023:23:13:20 +100", "2023年11月14日 22:13:20", "Tuesday, November 14th 2023 at 10:13:20pm"),
        *("2023-11-14 23:13:20 (UTC+01:00)", "2023-11-14 23:13:20+01:00:00", "2023-11-14T23:13:20+01:00[Europe/Paris]"),
        *("Tue, 14 Nov 2023 17:13:20 -0500", "2023-11-15 00:13:20 GMT+2", "20231114221320", "14-Nov-2023 22:13:20"),
    ],
)
def test_spellings_of_one_time(text):
    assert times(text) == [T * 10**9]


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
        (["01/01/2024", "03/04/2024"], r"log\.csv, line 3: the time '03/04/2024' is ambiguous.*time_format="),
        (["13/04/2024", "04/13/2024"], "line 3.*month first"),
        (["03/04/24"], "four-digit year"),
        (["12:30:00"], "four-digit year"),
        (["now"], "four-digit year"),
        (["March 2024"], "four-digit year"),
        (["2024-01-01", "2024-02-30"], "line 3.*not a date"),
        (["2024-01-01", "2024-13-01"], "line 3.*not a date"),
        (["2024-01-01", "9999-12-31"], "line 3"),
        (["2024-01-01 10:00 EST"], "not a date"),
        (["2024-01-01T10:00Z", "2024-01-01T10:00"], "line 3.*timezone="),
        ([T, T, T * 1000], "line 4.*time_unit="),
        ([T * 1000, T * 1000, T], "line 4.*time_unit="),
        (["1.36581E+12"], "rounded by a spreadsheet"),
        (["45365.42"], "day number"),
        (["14 März 2024"], "line 2.*2024-03-14 10:00"),
        (["2024-01-01", "—"], "line 3.*missing"),
        (["14 March 10:00"], "four-digit year"),
        (["2024-03-14 25:00"], "not a date"),
        (["2024-03-14 10:61"], "not a date"),
        (["2024-03-14 10:00 +99"], "not a date"),
        (["0001-01-01 00:00:00"], "line 2"),
        (["1,234"], "ambiguous"),
        *(([text], "not a date") for text in ("2024-03-14-05:00", "2024-03-14 10-00-00", "03-04-2024-0500")),
        *(([f"2024-03-14 10:00:00 {zone}"], "not a date") for zone in ("01:00", "EST-5", "Etc/GMT+1")),
        (["2024-03-14 13:30 AM"], "noon"),
        (["1.7000001e+09", "1.7e+09"], "32-bit float"),
        ([20240314, 20240315, 20240399], "line 4.*not a date"),
        ([T, "oops"], "line 3"),
        ([T, "inf"], "line 3"),
        ([T, ""], "line 3.*drop_incomplete="),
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
        ("user,item,time\nu,café,1\n".encode("cp1252"), "x.csv", "encoding="),
        (CLEAN.encode("utf-16"), "x.csv", "encoding="),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "x.csv.gz", "Cannot read"),
        ("[1, 2]", "x.json", "JSON Lines"),
        ('[{"user": 1, "item": 1, "time": 1},\n', "cut.json", "line 2.*not a whole JSON object"),
        ('{"user": 1, "item": 1, "time": 1}\n\n{"user": ', "cut.jsonl", "line 3.*not a whole JSON object"),
        ('{"user": ' + "[" * 3000, "deep.jsonl", "line 1"),
        ('{"user": "\\ud800", "item": 1, "time": 1}', "x.jsonl", "line 1.*half a character"),
        ('{"user": [1], "item": 1, "time": 1}', "x.json", "line 1"),
        ("text", "x.parquet", "Cannot read"),
        ("PK", "x.xlsx", "Cannot read"),
    ],
    ids=lambda value: str(value)[-12:],
)
def test_broken_files(content, name, message):
    with pytest.raises(CDSRError, match=message):
        read(content, name)


@pytest.mark.parametrize("layout", ["mixed", "ISO8601", "%d/%m", "%Y-%m-%d %H:%M +0100"])
def test_a_layout_that_would_guess_or_drop_the_offset(layout):
    with pytest.raises(CDSRError, match="not a layout"):
        times("2024-03-04 10:00 +0100", time_format=layout)


def test_a_frame_with_an_index_or_without_names():
    assert read(FRAME.set_index(["user_id", "timestamp"])) == EVENTS
    assert read(pd.DataFrame(EVENTS), columns="user,item,time") == EVENTS


DATES = ["%Y-%m-%d ", "%Y-%m-%dT", "%Y/%m/%d ", "%d.%m.%Y ", "%m/%d/%Y, ", "%d %b %Y ", "%a, %d %B %Y ", "%b %d, %Y "]
CLOCKS = ["%H:%M:%S", "%H:%M:%S.%f", "%H:%M:%S,%f", "%I:%M:%S %p"]
OFFSETS = [
    "{:+03}:{:02}",
    " {:+03}{:02}",
    " {:+}:{:02}",
    " GMT{:+}:{:02}",
    " UTC {:+03}:{:02}",
    " {:+03}{:02} (Local Time)",
]
WHOLE_HOURS = [" {:+}", "{:+}", "{:+03}", " GMT{:+}", " utc{:+03}", " {:+03}00 XYZ", " {:+03}:00 UTC"]


@given(
    st.lists(st.datetimes(datetime(1970, 1, 1), datetime(2200, 1, 1)), max_size=4),
    *map(st.sampled_from, [DATES, CLOCKS, OFFSETS + WHOLE_HOURS, [None, "Europe/Paris"]]),
    st.integers(-11, 14),
)
@settings(max_examples=300)
def test_any_spelling_of_a_time_is_that_time(moments, date, clock, offset, zone, hours):
    minutes = 30 if offset in OFFSETS and hours else 0
    local = timezone(timedelta(hours=hours, minutes=minutes * np.sign(hours).item()))
    moments = [moment.replace(tzinfo=local) for moment in [*moments, datetime(2024, 3, 14)]]
    moments = [moment if "%f" in clock else moment.replace(microsecond=0) for moment in moments]
    texts = [moment.strftime(date + clock) + offset.format(hours, minutes) for moment in moments]
    found = read(pd.DataFrame({"user": "u", "item": "i", "time": texts}), timezone=zone)
    assert [row[2] for row in found] == [pd.Timestamp(moment).value for moment in moments]


SECONDS = pd.Series([T, T + 1, T + 86_400])
NAIVE = pd.to_datetime(SECONDS, unit="s")


@pytest.mark.parametrize(
    "column",
    [
        *(
            SECONDS.astype(kind)
            for kind in ("int32", "uint64", "Int64", "float64", "Float64", "str", "category", object)
        ),
        *(SECONDS.astype(kind) for kind in ("int64[pyarrow]", "Sparse[int]", pd.ArrowDtype(pa.decimal128(22, 2)))),
        *(SECONDS * 1e3, SECONDS * 10**9, NAIVE.astype(object), NAIVE.astype("category"), NAIVE.dt.to_period("s")),
        *(NAIVE.astype(kind) for kind in ("datetime64[ms]", "timestamp[s][pyarrow]", "timestamp[ns][pyarrow]")),
        NAIVE.dt.tz_localize("UTC").astype(pd.ArrowDtype(pa.timestamp("us", "Asia/Tokyo"))),
        pd.Series([T, datetime.fromtimestamp(T + 1, UTC), pd.Timestamp(T + 86_400, unit="s", tz="Asia/Tokyo")]),
    ],
    ids=lambda column: str(column.dtype),
)
def test_times_of_any_type(column):
    assert [row[2] for row in read(FRAME.assign(timestamp=column))] == (SECONDS * 10**9).tolist()


def test_times_that_their_type_has_spoilt_are_refused():
    with pytest.raises(CDSRError, match=r"position 0.*32-bit float"):
        read(FRAME.assign(timestamp=SECONDS.astype("float32")))
    table = pa.table({"user": ["u", "v"], "item": ["i", "j"], "time": [datetime(2024, 1, 1), datetime(9999, 12, 31)]})
    pyarrow.parquet.write_table(table, "spark.parquet", use_deprecated_int96_timestamps=True)
    with pytest.raises(CDSRError, match=r"row 2: the time '9999-12-31.*outside the years"):
        read(Path("spark.parquet"))


def test_a_clock_change_is_refused_and_a_zone_applies_to_typed_times():
    assert read(FRAME.assign(timestamp=NAIVE), timezone="Asia/Tokyo")[0][2] == (T - 9 * 3600) * 10**9
    with pytest.raises(CDSRError, match=r"line 3.*clock change"):
        times("2024-10-27 01:30", "2024-10-27 02:30", timezone="Europe/Paris")


def test_one_moment():
    values = [T, np.int64(T * 1000), float(T), "2023-11-14 22:13:20", datetime.fromtimestamp(T, UTC), NAIVE[0]]
    assert {parse_moment(value) for value in values} == {T * 10**9}
    tokyo = TimeOptions(timezone="Asia/Tokyo", time_format="%d/%m/%y %H.%M.%S")
    assert parse_moment("15/11/23 07.13.20", tokyo) == parse_moment("2023-11-15 07:13:20", tokyo) == T * 10**9
    for bad in ("now", None):
        with pytest.raises(CDSRError, match=r"^The request: the date"):
            parse_moment(bad, tokyo, "The request")


def test_folders_of_parts_and_partitions():
    Path("parts").mkdir()
    FRAME[:1].to_parquet("parts/part-0.snappy.parquet")
    FRAME[:0].astype(float).to_parquet("parts/part-1.parquet")
    Path("parts/part-2").write_bytes(gzip.compress(FRAME[1:].to_csv(index=False).encode()))
    for name, content in {"part-3.csv": "", "_SUCCESS": "done", ".part-0.crc": "x"}.items():
        Path("parts", name).write_text(content)
    assert read(Path("parts")) == EVENTS
    Path("parts/part-3.csv").write_text("user,item,time\nu,i,soon\n")
    with pytest.raises(CDSRError, match=r"part-3\.csv, line 2"):
        read(Path("parts"))
    FRAME.assign(area="a/b", date="x").to_parquet("hive", partition_cols=["area", "date", "item_id"])
    found = read(Path("hive"), roles=["domain"], domain_column="area")
    assert sorted(found) == [[*event, "a/b"] for event in EVENTS]


def test_json_as_an_array_or_with_keys_that_come_late(monkeypatch):
    monkeypatch.setattr(records, "MAX_LINE_LENGTH", 150)
    monkeypatch.setattr(records, "ROWS_PER_CHUNK", 1)
    for indent in (None, 2):
        assert read(json.dumps(FRAME.to_dict("records") * 9, indent=indent), "no-ending") == EVENTS * 9
    lines = '{"visitor_id": 1, "item_id": 1, "timestamp": 1}\n' + FRAME.assign(visitor_id=2).to_json(
        orient="records", lines=True
    )
    assert read(lines, "x.jsonl", drop_incomplete=True) == EVENTS
    with pytest.raises(CDSRError, match="line 1: the user is missing"):
        read(lines, "x.jsonl")


def test_workbooks():
    def save(**sheets):
        with pd.ExcelWriter("log.xlsx") as book:
            for name, frame in sheets.items():
                frame.to_excel(book, sheet_name=name, index=False, startrow=2, startcol=1)
        return Path("log.xlsx")

    dated = FRAME.assign(timestamp=pd.to_datetime(FRAME["timestamp"]))
    assert read(save(notes=pd.DataFrame({"about": ["x"]}), events=dated)) == EVENTS
    assert read(save(events=dated.assign(user_id=10**14 + 1)))[0][0] == "100000000000001"
    with pytest.raises(CDSRError, match=r"row 4: the user.*rounded"):
        read(save(events=dated.assign(user_id=10**15 + 10)))
    with pytest.raises(CDSRError, match="sheets may, june"):
        read(save(may=dated, june=dated))


def test_a_long_cell_is_read_and_an_endless_line_is_refused():
    before = csv.field_size_limit()
    assert read(FRAME.assign(review="x" * 200_000).to_csv(index=False)) == EVENTS
    assert csv.field_size_limit() == before
    for name, start in (("x.csv.gz", b"user,item,time\n"), ("x.jsonl.gz", b'{"user": "')):
        endless = gzip.compress(start) + gzip.compress(b"x" * files.MAX_LINE_LENGTH) * 800
        with pytest.raises(CDSRError, match="4,000,000 characters"):
            read(endless, name)


def test_an_endless_row_or_gap_is_refused(monkeypatch):
    monkeypatch.setattr(rows, "_MAX_BLOCKS_IN_A_ROW", 2)
    monkeypatch.setattr(records, "MAX_LINE_LENGTH", 1000)
    assert len(read("user,item,time\n" + "u,i,1\n" * 40_000)) == 40_000
    with pytest.raises(CDSRError, match="line 2: the row has no end"):
        read('user,item,time\na,"' + 'x\n","' * 40_000)
    for filler in ("[]", " \n"):
        with pytest.raises(CDSRError, match="without a JSON object"):
            read(filler * 2000, "x.json")


def test_a_zip_that_python_cannot_unpack():
    with zipfile.ZipFile("log.zip", "w") as archive:
        archive.writestr("log.csv", CLEAN)
        archive.filelist[0].compress_type = 9  # Deflate64
    with pytest.raises(CDSRError, match="Unpack it"):
        read(Path("log.zip"))


def test_what_is_no_log_at_all():
    with pytest.raises(CDSRError, match="DataFrame with the columns user, item, time, and not a list"):
        read_log(["50", "172"], LogOptions(), [], Counter())


def test_a_log_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr("recbole_cdsr.ingest.columns.MAX_EVENTS", 2)
    for log in (CLEAN, FRAME):
        with pytest.raises(CDSRError, match="limit of 2 events"):
            read(log)


def test_real_files_of_each_amazon_layout(real_data):
    for path in sorted((real_data / "formats").iterdir()):
        users, items, moments, _ = zip(*read(path, roles=["rating"], layout="amazon2018"), strict=True)
        assert len(users) == 200 and all(user.startswith("U") for user in users)
        assert all(1996 <= year <= 2023 for year in pd.to_datetime(list(moments)).year)
        assert path.name != "amazon2014_header.csv" or items[0].startswith("0")
