"""The options of every command that reads a file of documents."""

import functools
from typing import Any

import click

from stream_nb.cli.common import Command
from stream_nb.files.options import FileOptions


def _delimiter(context: click.Context, parameter: click.Parameter, value: str | None) -> str | None:
    if value in ("tab", "\\t"):
        return "\t"
    if value is not None and (len(value) != 1 or value in '"\r\n'):
        raise click.BadParameter("give one character, or the word tab.")
    return value


_OPTIONS = (
    click.option("--text-column", metavar="COLUMNS", help="By name, number from 1 or dotted path. Several are joined."),
    click.option("--label-column", metavar="COLUMNS", help="Several are independent policies, named by the header."),
    click.option("--id-column", metavar="COLUMN", help="Without one, an id is a hash of the row's document."),
    click.option("--author-column", metavar="COLUMN", help="Who wrote the document, for `erase --author`."),
    click.option("--vector-column", metavar="COLUMN", help="Holds each document's embedding, as a list of numbers."),
    click.option("--feature-columns", metavar="COLUMNS", help="Such as age,country or 2-14; `rest` takes all others."),
    click.option("--category-columns", metavar="COLUMNS", help="Feature columns whose digits are codes, not numbers."),
    click.option("--id-prefix", metavar="TEXT", default="", help="Put before each id, to keep two files' ids apart."),
    click.option("--encoding", metavar="NAME", default=FileOptions().encoding, help="Such as cp1252 [default: UTF-8]."),
    click.option("--no-header", is_flag=True, help="The first row is data; give columns by number."),
    click.option("--delimiter", metavar="CHAR", callback=_delimiter, help="[default: tab , ; or |, whichever fits]"),
    click.option(
        "--quotes", type=click.Choice(["csv", "plain"]), help="Whether quote marks enclose cells or are text."
    ),
    click.option(
        "--decimal", type=click.Choice(["point", "comma"]), help="The decimal mark, where 1,234 is ambiguous."
    ),
    click.option("--sheet", metavar="SHEET", help="Of a workbook, by name or number [default: the one that fits]."),
    click.option("--literal-labels", is_flag=True, help="Labels such as NA, 1.0 and 0.5 are classes, as written."),
    click.option("--edits", is_flag=True, help="A known id with another document is an edit, and replaces it."),
)


def file_options(command: Command) -> Command:
    """Add the file options, and pass them as one keyword argument, `options`."""

    @functools.wraps(command)
    def wrapper(*arguments: Any, **others: Any) -> None:
        chosen = {name: others.pop(name) for name in FileOptions.__struct_fields__}
        command(*arguments, options=FileOptions(**chosen), **others)

    return functools.reduce(lambda decorated, option: option(decorated), reversed(_OPTIONS), wrapper)
