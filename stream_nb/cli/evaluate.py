"""`stream-nb evaluate`."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import click
import msgspec

from stream_nb.cli.common import json_option, printable, progress, say, say_json, with_settings
from stream_nb.cli.file_options import file_options
from stream_nb.errors import InvalidInput
from stream_nb.files.options import FileOptions
from stream_nb.settings import Settings

if TYPE_CHECKING:
    from stream_nb.evaluation.outlook import PolicyOutlook
    from stream_nb.evaluation.tables import Table
    from stream_nb.evaluation.trial import Trial

_OUTPUT = click.Path(dir_okay=False, path_type=Path)


@click.command(epilog="Example: stream-nb evaluate comments.csv --harmless ham --prevalence 0.02 --report report.html")
@click.argument("file")
@click.option("--batch", type=click.IntRange(min=1), default=20, show_default=True, help="Scored, then learned.")
@click.option("--predictions", type=_OUTPUT, metavar="OUT", help="Write one prediction a line, in input order.")
@click.option("--report", type=_OUTPUT, metavar="OUT.html", help="Write one self-contained page with charts.")
@click.option("--harmless", multiple=True, metavar="CLASS", help="A class that is never blocked. Repeatable.")
@click.option("--prevalence", type=float, multiple=True, metavar="P", help="A harmful share of traffic. Repeatable.")
@click.option("--precision", type=float, metavar="P", help="The target for blocks [default: the policy's, or 0.95].")
@click.option("--recall", type=float, metavar="R", help="That for blocks and review [default: the policy's, or 0.95].")
@click.option("--model", metavar="NAME", help="Only this model [default: every one].")
@click.option("--keep-order", is_flag=True, help="Do not shuffle, even if rows of one class lie together.")
@json_option
@file_options
@with_settings
def evaluate(
    settings: Settings,
    file: str,
    batch: int,
    predictions: Path | None,
    report: Path | None,
    harmless: tuple[str, ...],
    prevalence: tuple[float, ...],
    precision: float | None,
    recall: float | None,
    model: str | None,
    keep_order: bool,
    as_json: bool,
    options: FileOptions,
) -> None:
    """Test-then-train over a labeled FILE (CSV, TSV, JSON, Parquet or Excel; - for standard input), with no servers."""
    for option, share in (("precision", precision), ("recall", recall), *(("prevalence", p) for p in prevalence)):
        if share is not None and not 0 < share < 1:
            raise InvalidInput(f"--{option} {share} is out of range; give a share between 0 and 1, as in 0.05 for 5%")
    paths = [Path(path).resolve() for path in (file, predictions, report) if path]
    if len(set(paths)) < len(paths):
        raise InvalidInput("FILE, --predictions and --report name the same file; give each its own")

    from stream_nb.evaluation.outlook import Wishes
    from stream_nb.evaluation.tables import SHUFFLED
    from stream_nb.evaluation.trial import Evaluation
    from stream_nb.files.reader import DocumentFile

    rows = DocumentFile(file, options, labeled=True)
    evaluation = Evaluation(settings, model, rows.name, harmless)
    with progress("Rows evaluated") as advance, ExitStack() as outputs:
        lines = outputs.enter_context(_output(predictions)) if predictions else None
        page = outputs.enter_context(_output(report)) if report else None
        for count, made in evaluation.run(rows, batch, predict=bool(lines), keep_order=keep_order):
            advance(count)
            if lines:
                lines.write(msgspec.json.Encoder().encode_lines(made))
        trials = {trial: trial.outlook(Wishes(precision, recall, prevalence)) for trial in evaluation.results()}
        if page:
            from stream_nb.evaluation.report import render_report

            page.write(render_report(Path(rows.name).name, batch, trials, precision, evaluation.shuffled).encode())
    for note in [*rows.notes(), *[SHUFFLED] * evaluation.shuffled]:
        say(note, err=True)
    if as_json:
        skipped = {"skipped": rows.skipped} if rows.skipped else {}
        shuffled = {"shuffled": True} if evaluation.shuffled else {}
        models = {trial.name: _as_json(trial, outlook, precision) for trial, outlook in trials.items()}
        say_json({"models": models, **skipped, **shuffled})
        return
    for trial, outlook in trials.items():
        _show(trial, outlook, precision)


@contextmanager
def _output(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file, and copy it to `path` on success.

    `path` is opened first, so that a wrong one fails at once, and written last, so that a bad row leaves it unchanged.
    """
    new = not os.path.lexists(path)
    try:
        output = path.open("ab")
    except OSError as error:
        raise InvalidInput(f"cannot write {path}: {error.strerror}. Choose another path") from None
    with output, tempfile.TemporaryFile() as draft:
        try:
            yield draft
        except BaseException:
            if new:
                path.unlink(missing_ok=True)
            raise
        if path.is_file():
            output.truncate(0)
        draft.seek(0)
        shutil.copyfileobj(draft, output)


def _as_json(trial: Trial, outlook: PolicyOutlook | None, precision: float | None) -> dict[str, Any]:
    from stream_nb.evaluation.tables import outlook_notes

    result = {**msgspec.structs.asdict(trial.summary()), "corrections": trial.corrections}
    result |= {"policy": outlook, "policy_notes": outlook_notes(trial, outlook)}
    if precision is not None:
        result["thresholds"] = trial.thresholds(precision)
    return result


def _show(trial: Trial, outlook: PolicyOutlook | None, precision: float | None) -> None:
    from stream_nb.evaluation import tables

    summary = trial.summary()
    figures = [list(pair) for pair in tables.figures(summary).items()]
    _show_table(tables.Table(f"Model {trial.name} ({trial.classifier.spec.method})", figures[0], figures[1:]))
    if notes := tables.notes(trial, summary):
        for line in (*notes, ""):
            say(line)
    if not summary.documents:
        return
    _show_table(tables.class_table(summary))
    _show_table(tables.confusion_table(summary))
    if precision is not None:
        _show_table(tables.threshold_table(trial, precision))
    if outlook:
        _show_table(tables.outlook_table(outlook))
    for line in (*map(printable, tables.outlook_notes(trial, outlook)), ""):
        say(line)
    if outlook:
        for line in (*tables.policy_lines(trial.name, outlook), ""):
            say(line)


def _show_table(table: Table) -> None:
    from rich.cells import cell_len

    rows = [list(map(printable, row)) for row in (table.headings, *table.rows)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    say(table.title)
    for row in rows:
        cells = []
        for column, (cell, width) in enumerate(zip(row, widths, strict=True)):
            padding = " " * (width - cell_len(cell))
            cells.append(cell + padding if column < table.name_columns else padding + cell)
        say(f"  {'  '.join(cells)}".rstrip())
    say()
