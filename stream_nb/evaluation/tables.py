"""A trial's results as words and rows of text, the same in the terminal and in the report."""

from typing import NamedTuple

import msgspec

from stream_nb.evaluation.outlook import PolicyOutlook
from stream_nb.evaluation.thresholds import CONFIDENCE, best_threshold
from stream_nb.evaluation.trial import Trial
from stream_nb.model.quality import Summary

MATRIX_CLASSES = 8
LISTED_MISTAKES = 15
SUGGESTED_AUDIT = 0.01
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


def threshold_table(trial: Trial, precision: float) -> Table:
    """Return the fixed threshold of each class that is not known to be harmless."""
    rows, harmless = [], trial.harmless
    for name, found in trial.thresholds(precision, best_threshold).items():
        if name in harmless:
            continue
        if found is None:
            rows.append([name, "no", "none", "", "", ""])
        else:
            shares = (found.precision, found.precision_at_least, found.recall)
            reached = "yes" if found.precision_at_least >= precision else "no, at best:"
            rows.append([name, reached, str(found.threshold), *(f"{share:.3f}" for share in shares)])
    title = (
        f"Fixed thresholds for precision {precision}, with {CONFIDENCE:.0%} confidence, only at this file's class mix"
    )
    return Table(title, ["Class", "Reached", "Threshold", "Precision", "At least", "Recall"], rows, name_columns=2)


def outlook_table(outlook: PolicyOutlook) -> Table:
    rows = []
    for scenario in outlook.prevalences:
        target = "none" if scenario.block_precision is None else str(scenario.block_precision)
        precision = "no blocks" if scenario.precision is None else f"{scenario.precision:.3f}"
        figures = f"{scenario.recall:.3f}", f"{scenario.review_load:.1%}", f"{scenario.recall_with_review:.3f}"
        rows.append([_percent(scenario.prevalence), target + "*" * (not scenario.reached), precision, *figures])
    headings = ["Harmful share", "block_precision", "Precision", "Recall", "Review load", "Recall with review"]
    return Table("What a policy would do, estimated from held-out labels", headings, rows)


def outlook_notes(trial: Trial, outlook: PolicyOutlook | None) -> list[str]:
    if outlook is None:
        if len(trial.harmless) == len(trial.classifier.documents):
            return [
                "No policy is suggested, as no class is harmful. Name only the harmless ones with --harmless CLASS."
            ]
        if trial.harmless:
            return ["No policy is suggested: there are too few different labels to hold any out."]
        return [
            "Name the harmless class with --harmless CLASS to get a policy (block_precision, review_recall), and its "
            "precision, recall and review load at several harmful shares of traffic, or at --prevalence P."
        ]
    lines, wanted = [], outlook.wanted
    for scenario in outlook.prevalences:
        if not scenario.reached:
            more = scenario.more_harmless_labels
            needs = "many more labels, or a better model" if more is None else f"about {more:,} more harmless labels"
            best = "; the row is for the best that is not" if scenario.block_precision else ""
            lines.append(
                f"* At {_percent(scenario.prevalence)}, {wanted.block_precision} is out of reach without {needs}{best}."
            )
    if outlook.review_recall != wanted.review_recall:
        lines.append(
            f"review_recall = {wanted.review_recall} is out of reach with {outlook.harmful_labels:,} harmful labels; "
            f"the figures are for {outlook.review_recall}, the best that is not."
        )
    if outlook.harmless_assumed:
        lines.append(f"Taken as harmless, by name: {', '.join(outlook.harmless)}. Name another with --harmless CLASS.")
    return [*lines, "Try your own harmful share with --prevalence P, and other targets with --precision and --recall."]


def policy_lines(model: str, outlook: PolicyOutlook) -> list[str]:
    """Return the suggested policy as TOML."""
    names = ", ".join(map(_quoted, outlook.harmless))
    return [
        f"[models.{_key(model)}]",
        f"harmless = {names if len(outlook.harmless) == 1 else f'[{names}]'}",
        f"[models.{_key(model)}.policy]",
        *(f"{name} = {target}" for name, target in msgspec.structs.asdict(outlook.suggested).items()),
        f"audit = {SUGGESTED_AUDIT}",
    ]


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def _key(name: str) -> str:
    return name if name.isascii() and name.replace("-", "_").replace("_", "a").isalnum() else _quoted(name)


def _quoted(name: str) -> str:
    quoted = msgspec.json.encode(name).decode()
    return "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in quoted)
