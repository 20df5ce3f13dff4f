"""Test-then-train: each batch of a file is scored, then learned."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from stream_nb.classifier import Classifier
from stream_nb.documents import class_key
from stream_nb.errors import InvalidInput
from stream_nb.evaluation.order import RowOrder, Spool
from stream_nb.evaluation.outlook import PolicyOutlook, Wishes, harmless_classes, policy_outlook
from stream_nb.evaluation.thresholds import Curve, Curves, Threshold, threshold_for
from stream_nb.files.options import FILE_SOURCE
from stream_nb.files.reader import Row
from stream_nb.ledger.memory import PAGE
from stream_nb.messages.inputs import Labeled, convert, labels_of
from stream_nb.messages.labeling import short_label_key
from stream_nb.messages.policy import TIE_TOLERANCE
from stream_nb.messages.prediction import Prediction
from stream_nb.model.quality import Quality, Summary
from stream_nb.settings import Settings
from stream_nb.spec import ModelSpec

HISTORY_POINTS = 80
MAX_UNNAMED_MODELS = 100

Message = dict[str, Any]
Search = Callable[[Curve, float], Threshold | None]


class Checkpoint(NamedTuple):
    """Running totals, for the learning curve."""

    documents: int
    correct: int
    loss: int


class Trial:
    """One model's run over a file."""

    def __init__(self, name: str, spec: ModelSpec, settings: Settings, harmless: Sequence[str] = ()) -> None:
        self.name, self.learns = name, spec.learns or name
        listed = set(map(class_key, spec.classes))  # with several models, a name may be meant for another
        harmless = [name for name in harmless if not listed or class_key(name) in listed]
        self.classifier = Classifier(
            spec,
            name=name,
            sources=settings.sources,
            listed_classes=settings.listed_classes,
            max_classes=settings.limits.classes,
            harmless=harmless or spec.harmless,
        )
        self.quality, self.curves = Quality(), Curves()
        self.corrections = 0
        self._always_explain = settings.evidence == "always"
        self._never_explain = settings.evidence == "never"
        self._seen: set[str] = set()
        self._history, self._stride = [Checkpoint(0, 0, 0)], 1

    def predict(self, messages: Sequence[Message]) -> list[Prediction]:
        documents = list(filter(_has_document, messages))
        predictions = (self.classifier.explain if self._always_explain else self.classifier.predict)(documents)
        if self._never_explain:
            for prediction in predictions:
                prediction.evidence = None
        return predictions

    def test(self, messages: Sequence[Message]) -> None:
        """Score the messages whose id is new. A later label is a correction, and the model has seen its document."""
        fresh = []
        for message in messages:
            if self.learns in message["labels"] and message["id"] in self._seen:
                self.corrections += 1
            elif message["labels"].get(self.learns) and _has_document(message):
                self._seen.add(message["id"])
                fresh.append(message)
        for start in range(0, len(fresh), PAGE):
            self._measure(fresh[start : start + PAGE])

    def train(self, messages: Sequence[Message]) -> None:
        self.classifier.learn([message for message in messages if self.learns in message["labels"]])

    @property
    def history(self) -> list[Checkpoint]:
        return list(dict.fromkeys([*self._history, self._checkpoint()]))

    def summary(self) -> Summary:
        return self.quality.summary(self.classifier.documents)

    def thresholds(self, precision: float, find: Search = threshold_for) -> dict[str, Threshold | None]:
        return {name: find(self.curves.curve(class_key(name)), precision) for name in self.summary().classes}

    @property
    def harmless(self) -> list[str]:
        return harmless_classes(self.classifier.spec, self.classifier.documents)

    def outlook(self, wishes: Wishes) -> PolicyOutlook | None:
        """Return what a policy would do with the final model, or None unless it has harmless and harmful labels."""
        if not 0 < len(harmless := self.harmless) < len(self.classifier.documents):
            return None
        risks = self.classifier.held_out_risks(harmless)
        if not len(risks.harmless) or not len(risks.harmful):
            return None
        return policy_outlook(self.classifier.spec, harmless, risks, wishes)

    def _measure(self, documents: Sequence[Message]) -> None:
        truths = [document["labels"][self.learns] for document in documents]
        classes, probabilities, informed = self.classifier.scores(documents)
        self.quality += Quality.of(classes, probabilities, truths)
        if len(classes) < 2:
            return
        second, first = np.sort(probabilities, axis=1)[:, -2:].T
        self.curves.add(classes, probabilities, truths, decided=informed & (first - second > TIE_TOLERANCE * first))
        if self.quality.documents - self._history[-1].documents >= self._stride:
            self._history.append(self._checkpoint())
        if len(self._history) > HISTORY_POINTS:
            self._history = self._history[::2]
            self._stride = self._history[-1].documents // (len(self._history) - 1)

    def _checkpoint(self) -> Checkpoint:
        return Checkpoint(self.quality.documents, self.quality.correct, self.quality.loss)


class Evaluation:
    """The chosen model, or every one in the settings, over one file."""

    def __init__(self, settings: Settings, model: str | None, file_name: str, harmless: Sequence[str] = ()) -> None:
        self._settings, self._model, self._file_name, self._harmless = settings, model, file_name, harmless
        self._short_for = short_label_key([settings.learns(name) for name in settings.models])
        self._trials: dict[str, Trial] = {}
        self._label_keys: dict[str, None] = {}
        self.shuffled = False

    def run(
        self, rows: Iterable[Row], batch: int, *, predict: bool, keep_order: bool = False
    ) -> Iterator[tuple[int, list[Prediction]]]:
        """Test and train on each batch. Yield numbers of rows done and, if asked for, predictions in input order."""
        with closing(Spool()) as spooled, closing(Spool()) as predictions:
            row_order = RowOrder()
            for row in rows:
                spooled.append((row.place, message := self._message(row)))
                row_order.add(message)
            shuffled = None if keep_order else row_order.shuffled()
            del row_order
            self.shuffled, order = shuffled is not None, np.arange(len(spooled)) if shuffled is None else shuffled
            for start in range(0, len(order), batch):
                chunk = [Row(*spooled[index]) for index in order[start : start + batch].tolist()]
                for of_row in self._run_batch(chunk, predict):
                    predictions.append(of_row)
                yield len(chunk), []
            for index in np.argsort(order) if predict else ():
                yield 0, predictions[int(index)]

    def _run_batch(self, rows: list[Row], predict: bool) -> list[list[Prediction]]:
        """Test and train every model. Return each row's predictions, if asked for."""
        self._label_keys.update((key, None) for row in rows for key in row.message["labels"])
        for name, spec in self._models().items():
            if name not in self._trials:
                self._trials[name] = Trial(name, spec, self._settings, self._harmless)
        by_model = [iter(self._step(trial, rows, predict)) for trial in self._trials.values()]
        return [list(map(next, by_model)) if _has_document(row.message) else [] for row in rows] if predict else []

    def results(self) -> list[Trial]:
        """Return the trials of the models for which the file had labels."""
        trials = [trial for trial in self._trials.values() if trial.learns in self._label_keys]
        if not trials:
            raise InvalidInput(
                f"no chosen model learns the labels of {self._file_name}, which are for "
                f"{', '.join(islice(self._label_keys, 20)) or 'nothing'}; name one in --model and in [models]"
            )
        if not any(trial.quality.documents for trial in trials):
            raise InvalidInput(
                f"nothing in {self._file_name} was scored, as that starts after a batch has shown a second class; "
                "check the label column, or pass a smaller --batch"
            )
        classes = {class_key(name): name for trial in trials for name in trial.classifier.documents}
        for name in self._harmless:
            if class_key(name) not in classes:
                raise InvalidInput(
                    f"--harmless {name!r} is no class of {self._file_name}, which has "
                    f"{', '.join(map(repr, islice(classes.values(), 20)))}"
                )
        return trials

    def _models(self) -> Mapping[str, ModelSpec]:
        models = self._settings.models
        if [*models] == ["default"] and models["default"].learns is None:
            # With only the default model, evaluate a copy of it for each label key in the file.
            names = [self._model] if self._model else self._label_keys
            if len(names) > MAX_UNNAMED_MODELS:
                raise InvalidInput(f"{self._file_name} has over {MAX_UNNAMED_MODELS} policies; choose with --model")
            return dict.fromkeys(names, models["default"])
        return {self._settings.model_named(self._model): models[self._model]} if self._model else models

    def _message(self, row: Row) -> Message:
        """Return the row as `send` would publish it, with every label under its label key in `labels`."""
        try:
            labels = labels_of(convert(row.message, Labeled), self._short_for)
        except InvalidInput as error:
            raise self._at(row, error) from None
        message = {**row.message, "source": row.message.get("source") or FILE_SOURCE, "labels": labels}
        message.pop("label", None)
        return message

    def _step(self, trial: Trial, rows: list[Row], predict: bool) -> list[Prediction]:
        messages = [row.message for row in rows]
        try:
            predictions = trial.predict(messages) if predict else []
            trial.test(messages)
            trial.train(messages)
        except InvalidInput:
            # A refused batch changes nothing, so its rows can be tried one by one to find the line.
            for row in rows:
                try:
                    trial.train([row.message])
                except InvalidInput as error:
                    raise self._at(row, error) from None
            raise
        return predictions

    def _at(self, row: Row, error: InvalidInput) -> InvalidInput:
        problem = str(error).removeprefix("document 1: ").removeprefix(f"document {row.message['id']!r}: ")
        return InvalidInput(f"{self._file_name}, {row.place}: {problem}")


def _has_document(message: Message) -> bool:
    return message.get("text") is not None or message.get("features") is not None or bool(message.get("vector"))
