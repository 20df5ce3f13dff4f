"""A trial's results as words and rows of text, the same in the terminal and in the report."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from stream_nb.evaluation.thresholds import CONFIDENCE, Threshold, fewest_flagged
from stream_nb.evaluation.trial import Trial
from stream_nb.model.quality import Summary

MATRIX_CLASSES = 8
LISTED_MISTAKES = 15
SHUFFLED = "The rows were shuffled, since those of one class lay together and would have given each other away."


class Table(NamedTuple):
    title: str
    headings: list[str]
    rows: list[list[str]]
    name_columns: int = 1  # the others hold figures


def figures(summary: Summary) -> dict[str, str]:
    values = {
        "Accuracy": summary.accuracy,
        "Macro-F1": summary.macro_f1,
        "Log loss": summary.log_loss,
        "Calibration error": summary.calibration_error,
    }
    shown = {name: f"{value:.4f}" for name, value in values.items() if value is not None}
    return {"Documents scored": f"{summary.documents:,}", **shown}


def notes(trial: Trial, summary: Summary) -> list[str]:
    lines = []
    if summary.not_ready:
        lines.append(f"Learned but not scored, as the model did not yet have two classes: {summary.not_ready:,}.")
    if trial.corrections:
        lines.append(f"Applied as corrections and not scored, as their id came earlier: {trial.corrections:,}.")
    if summary.new_class and summary.log_loss_known_classes is not None:
        lines.append(
            f"Scored before their class was known: {summary.new_class:,}. "
            f"Without those, log loss is {summary.log_loss_known_classes:.4f}."
        )
    return lines


def class_table(summary: Summary) -> Table:
    rows = [
        [name, f"{scores.precision:.3f}", f"{scores.recall:.3f}", f"{scores.f1:.3f}", f"{scores.support:,}"]
        for name, scores in summary.classes.items()
    ]
    return Table("Classes", ["Class", "Precision", "Recall", "F1", "Documents"], rows)


def confusion_table(summary: Summary) -> Table:
    names = list(summary.classes)
    if len(names) > MATRIX_CLASSES:
        return mistake_table(summary)
    rows = [[true, *(f"{summary.confusion.get(true, {}).get(name, 0):,}" for name in names)] for true in names]
    return Table("Confusion matrix", ["True \\ predicted", *names], rows)


def mistake_table(summary: Summary) -> Table:
    cells = [(true, name, count) for true, row in summary.confusion.items() for name, count in row.items()]
    mistakes = sorted((cell for cell in cells if cell[0] != cell[1]), key=lambda cell: -cell[2])
    rows = [[true, predicted, f"{count:,}"] for true, predicted, count in mistakes[:LISTED_MISTAKES]]
    return Table("Commonest confusions", ["True", "Predicted", "Documents"], rows, name_columns=2)


def threshold_table(thresholds: Mapping[str, Threshold | None], precision: float) -> Table:
    rows = []
    for name, found in thresholds.items():
        if found is None:
            rows.append([name, "none", "", "", ""])
        else:
            shares = (found.precision, found.precision_at_least, found.recall)
            rows.append([name, str(found.threshold), *(f"{share:.3f}" for share in shares)])
    title = f"Thresholds for precision {precision}, with {CONFIDENCE:.0%} confidence"
    return Table(title, ["Class", "Threshold", "Precision", "At least", "Recall"], rows)


def policy_lines(model: str, thresholds: Mapping[str, Threshold | None], precision: float) -> list[str]:
    """Return TOML for the thresholds. Each class has its own line, for the user to keep only the class to block."""
    lines = [f"block = {{ {_key(name)} = {found.threshold} }}" for name, found in thresholds.items() if found]
    if lines:
        lines = [f"[models.{_key(model)}.policy]  # keep the line of the class to block", *lines]
    if not all(thresholds.values()):
        lines.append(
            f"# none: no threshold is shown to reach {precision}; "
            f"that takes {fewest_flagged(precision):,} blocks without a mistake, or more with a few"
        )
    return lines


def _key(name: str) -> str:
    if name.isascii() and name.replace("-", "_").replace("_", "a").isalnum():
        return name
    quoted = msgspec.json.encode(name).decode()
    return "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in quoted)
