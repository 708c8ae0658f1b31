"""The options of every command that reads a log."""

from click import Choice, option

from recbole_cdsr.cli.parsing import Flag, together

reading = together(
    *(
        option(f"--{role}_column", metavar="NAME", help=f"the {role} column, if its name is unusual")
        for role in ("user", "item", "time", "domain", "event")
    ),
    option("--columns", metavar="A,B,C", help="the columns of a file without a header, such as user,item,rating,time"),
    option("--layout", metavar="NAME", help="or its layout: amazon2014, amazon2018 or amazon2023"),
    option("--item_file_id", metavar="NAME", help="the id column of item files and lists, if its name is unusual"),
    option("--item_file_columns", metavar="A,B,C", help="the columns of an item file without a header"),
    option("--separator", metavar="TEXT", help="of cells in text files, if not a comma, a tab, ; | or ::"),
    option("--time_unit", type=Choice(["s", "ms", "us", "ns"]), help="of numeric times, if their size does not tell"),
    option("--time_format", metavar="FORMAT", help="of dates, such as '%d/%m/%Y %H:%M'"),
    option("--timezone", metavar="ZONE", help="of dates that name none, if not UTC: such as Europe/Paris"),
    option("--encoding", metavar="NAME", help="of text files that are not UTF-8"),
    option("--missing_ids", metavar="A,B", help="ids that stand for no user or item, in place of NULL and its like"),
    option("--drop_incomplete", cls=Flag, help="leave out rows with a missing value, and count them"),
)
