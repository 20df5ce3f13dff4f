"""The report's charts, as inline SVG. Text stays text, so the browser's fonts draw any script."""

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from stream_nb.evaluation.thresholds import Curve
from stream_nb.evaluation.trial import Checkpoint
from stream_nb.model.evidence import Evidence
from stream_nb.model.quality import MICRO, Summary

BLUE, GREY = "#2563eb", "#9ca3af"
SIZE = (5.2, 3.6)
MATRIX_CLASSES = 100
NUMBERED_CLASSES = 12
NAMED_CURVES = 6
NAME_CHARACTERS = 32


@contextmanager
def chart_style() -> Iterator[None]:
    """Apply the report's matplotlib style. Draw every chart inside this context."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rc("svg", fonttype="none", hashsalt="stream-nb")
        matplotlib.rc("text", parse_math=False)
        matplotlib.rc("font", size=9)
        matplotlib.rc("axes.spines", top=False, right=False)
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def readable(name: str) -> str:
    return name if name.isprintable() else repr(name)


def learning_curve(history: Sequence[Checkpoint]) -> str:
    totals = np.array(history, dtype=float)
    steps = np.diff(totals, axis=0)
    figure = Figure(figsize=(2.45 * SIZE[0], 3.2))
    panels = zip(figure.subplots(1, 2), ("Accuracy", "Log loss"), (1, 2), (1, MICRO), strict=True)
    for axes, name, column, unit in panels:
        documents = totals[1:, 0]
        axes.plot(documents, steps[:, column] / steps[:, 0] / unit, ".-", color=GREY, label="since the last point")
        axes.plot(documents, totals[1:, column] / documents / unit, color=BLUE, linewidth=2, label="so far")
        axes.set(xlabel="Documents scored", ylabel=name)
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        axes.legend(frameon=False)
    return _svg(figure)


def reliability_diagram(summary: Summary) -> str:
    figure, axes = _unit_square("Probability given to the predicted class", "Share that was right")
    axes.plot([0, 1], [0, 1], "--", color=GREY, label="perfectly calibrated")
    given, right = [part.confidence for part in summary.reliability], [part.accuracy for part in summary.reliability]
    areas = [10 + 300 * part.documents / summary.documents for part in summary.reliability]
    axes.plot(given, right, color=BLUE)
    axes.scatter(given, right, areas, color=BLUE, clip_on=False, label="area grows with documents")
    axes.legend(frameon=False, loc="upper left", markerscale=0.5)
    return _svg(figure)


def precision_recall(curves: Mapping[str, Curve], summary: Summary) -> str:
    """Return each class's precision-recall curve as SVG. The legend names only the classes with the lowest F1."""
    figure, axes = _unit_square("Recall", "Precision")
    named = sorted(curves, key=lambda name: summary.classes[name].f1)[:NAMED_CURVES]
    lines = {}
    for name, (flagged, right, support) in curves.items():
        points = right[flagged > 0] / max(support, 1), right[flagged > 0] / flagged[flagged > 0]
        if name in named:
            (lines[name],) = axes.plot(*points, linewidth=1.8, zorder=3)
        else:
            axes.plot(*points, color=GREY, linewidth=0.5, alpha=0.4)
    # The leading space keeps a name that begins with _ in the legend.
    labels = [f" {_short(name)}" for name in lines]
    title = "Lowest F1" if len(curves) > len(named) else None
    axes.legend(lines.values(), labels, title=title, loc="lower left", fontsize=8, edgecolor="none")
    return _svg(figure)


def confusion_matrix(summary: Summary) -> str:
    largest = set(sorted(summary.classes, key=lambda name: -summary.classes[name].support)[:MATRIX_CLASSES])
    names = [name for name in summary.classes if name in largest]
    counts = np.array([[summary.confusion.get(true, {}).get(name, 0) for name in names] for true in names])
    shares = counts / np.array([[max(summary.classes[name].support, 1)] for name in names])
    numbered = len(names) <= NUMBERED_CLASSES
    side = 2 + 0.45 * len(names) if numbered else 3 + 0.12 * len(names)
    figure = Figure(figsize=(1.25 * side, side))
    axes = figure.subplots()
    image = axes.imshow(shares, cmap="Blues", norm=PowerNorm(0.5, 0, 1), interpolation="none")
    figure.colorbar(image, label="Share of the true class", shrink=min(1, 3 / side))
    labels, size = list(map(_short, names)), 9 if numbered else 8
    axes.set_xticks(range(len(names)), labels, rotation=90 if len(names) > 4 else 30, fontsize=size)
    axes.set_yticks(range(len(names)), labels, fontsize=size)
    for label in axes.get_xticklabels():
        label.set(horizontalalignment="right", verticalalignment="center", rotation_mode="anchor")
    axes.set(xlabel="Predicted", ylabel="True")
    for (row, column), count in np.ndenumerate(counts) if numbered else ():
        color = "white" if shares[row, column] > 0.4 else "black"
        axes.text(column, row, f"{count:,}", ha="center", va="center", color=color)
    return _svg(figure)


def telling_features(features: Sequence[Evidence]) -> str:
    figure = Figure(figsize=(2.6, 0.6 + 0.22 * len(features)))
    axes = figure.subplots()
    axes.barh(range(len(features)), [feature.weight for feature in features], color=BLUE)
    axes.set_yticks(range(len(features)), [_short(feature.feature) for feature in features])
    axes.invert_yaxis()
    axes.set_xlabel("Log-likelihood ratio")
    return _svg(figure)


def _unit_square(x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=SIZE)
    return figure, figure.add_subplot(xlabel=x_label, ylabel=y_label, xlim=(0, 1.01), ylim=(0, 1.01))


def _short(name: str) -> str:
    name = readable(name)
    return name if len(name) <= NAME_CHARACTERS else f"{name[: NAME_CHARACTERS - 11]}…{name[-10:]}"


def _svg(figure: Figure) -> str:
    output = io.StringIO()
    no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(output, format="svg", bbox_inches="tight", metadata=no_metadata)
    return "<svg" + output.getvalue().partition("<svg")[2]
