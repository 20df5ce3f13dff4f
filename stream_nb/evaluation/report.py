"""Renders an evaluation as one self-contained HTML page."""

from collections.abc import Iterator, Mapping, Sequence
from html import escape
from importlib.resources import files

from stream_nb.documents import class_key
from stream_nb.evaluation import charts, tables
from stream_nb.evaluation.outlook import PolicyOutlook
from stream_nb.evaluation.trial import Trial
from stream_nb.model.quality import Summary

CHARTED_CLASSES = 6
CHARTED_FEATURES = 12
LISTED_FEATURES = 6

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<title>Evaluation of {name}</title>
<style>{style}</style>
<h1>Evaluation of {name}</h1>
<p>Test-then-train with stream-nb: each batch of {batch:,} was scored before it was learned. {shuffled}</p>
{body}
</html>
"""


def render_report(
    file_name: str, batch: int, trials: Mapping[Trial, PolicyOutlook | None], precision: float | None, shuffled: bool
) -> str:
    with charts.chart_style():
        body = "\n".join(part for trial, outlook in trials.items() for part in _model(trial, outlook, precision))
    style = files("stream_nb.evaluation").joinpath("report.css").read_text(encoding="utf-8")
    return _PAGE.format(name=_text(file_name), style=style, batch=batch, body=body, shuffled=tables.SHUFFLED * shuffled)


def _model(trial: Trial, outlook: PolicyOutlook | None, precision: float | None) -> Iterator[str]:
    summary = trial.summary()
    yield f"<h2>Model {_text(trial.name)} ({trial.classifier.spec.method})</h2><dl>"
    yield from (f"<div><dt>{name}</dt><dd>{value}</dd></div>" for name, value in tables.figures(summary).items())
    yield "</dl>"
    yield from (f"<p>{note}</p>" for note in tables.notes(trial, summary))
    if not summary.documents:
        return
    yield _policy(trial, outlook)
    curves = {name: trial.curves.curve(class_key(name)) for name in summary.classes}
    yield _section("Learning curve", charts.learning_curve(trial.history))
    yield _columns(
        _section("Reliability diagram", charts.reliability_diagram(summary)),
        _section("Precision-recall curve", charts.precision_recall(curves, summary)),
    )
    matrix, classes = charts.confusion_matrix(summary), _table(tables.class_table(summary))
    if len(curves) > charts.MATRIX_CLASSES:
        matrix = f"<p>The {charts.MATRIX_CLASSES} largest classes.</p>{matrix}"
    if len(curves) <= tables.MATRIX_CLASSES:
        yield _columns(_section("Confusion matrix", matrix), classes)
    else:
        yield from (_section("Confusion matrix", matrix), _table(tables.mistake_table(summary)), classes)
    if precision is not None:
        yield _table(tables.threshold_table(trial, precision))
    yield _features(trial, summary)


def _policy(trial: Trial, outlook: PolicyOutlook | None) -> str:
    notes = "".join(f"<p>{_text(note)}</p>" for note in tables.outlook_notes(trial, outlook))
    if outlook is None:
        return _section("Suggested policy", notes)
    settings = "\n".join(map(escape, tables.policy_lines(trial.name, outlook)))
    return _table(tables.outlook_table(outlook)) + notes + _section("Suggested policy", f"<pre>{settings}</pre>")


def _features(trial: Trial, summary: Summary) -> str:
    title = "Most telling features"
    if len(summary.classes) > CHARTED_CLASSES:
        top = trial.classifier.top(LISTED_FEATURES)
        rows = [[name, " · ".join(item.feature for item in features)] for name, features in top.items()]
        return _table(tables.Table(title, ["Class", "By log-likelihood ratio"], rows, name_columns=2))
    panels = [
        f"<div><h4>{_text(name)}</h4>{charts.telling_features(features) if features else '<p>None.</p>'}</div>"
        for name, features in trial.classifier.top(CHARTED_FEATURES).items()
    ]
    return _section(title, _columns(*panels))


def _table(table: tables.Table) -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        kinds = ("name" if column < table.name_columns else "figure" for column in range(len(cells)))
        parts = (f'<{tag} class="{kind}">{_text(cell)}</{tag}>' for kind, cell in zip(kinds, cells, strict=True))
        return f"<tr>{''.join(parts)}</tr>"

    rows = [row("th", table.headings), *(row("td", cells) for cells in table.rows)]
    return _section(table.title, f"<table>{''.join(rows)}</table>")


def _section(title: str, content: str) -> str:
    return f"<section><h3>{title}</h3>{content}</section>"


def _columns(*parts: str) -> str:
    return f'<div class="columns">{"".join(parts)}</div>'


def _text(text: str) -> str:
    return escape(charts.readable(text))
