"""The demo's stream: each round of documents is scored through Kafka, then labeled."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

from stream_nb.documents import class_key
from stream_nb.errors import InvalidInput
from stream_nb.messages.inputs import label_for
from stream_nb.messages.labeling import short_label_key
from stream_nb.messages.prediction import Prediction
from stream_nb.service.admin.status import model_status, read_lag
from stream_nb.service.deployment import Deployment
from stream_nb.service.publishing import Publisher

FIRST_ROUND, LARGEST_ROUND = 20, 10_000

Message = dict[str, Any]


class Scored(NamedTuple):
    message: Message
    truth: str | None
    prediction: Prediction


class Round(NamedTuple):
    learned: int
    scored: list[Scored]

    @property
    def accuracy(self) -> float:
        pairs = [(truth, prediction.label or "") for _, truth, prediction in self.scored if truth is not None]
        return sum(class_key(truth) == class_key(label) for truth, label in pairs) / max(len(pairs), 1)


def checked_messages(deployment: Deployment, rows: Iterable[tuple[str, Message]], origin: str) -> list[Message]:
    """Return the rows' messages, validated, so that a bad file fails before any server starts."""
    short_label = short_label_key(deployment.label_keys)  # the demo's Kafka is new, so it knows no earlier meaning
    publisher, messages, settings = Publisher(deployment, short_label), [], deployment.settings
    for place, message in rows:
        try:
            publisher.labeled(message)
        except InvalidInput as error:
            raise InvalidInput(f"{origin}, {place}: {error}") from None
        messages.append(message)
    if len(messages) <= 1:
        raise InvalidInput(f"{origin} has too few rows to learn from and then score; give a longer file")
    label_keys = {key for message in messages for key in message.get("labels", ())}
    if any("label" in message for message in messages):
        label_keys.add(short_label)
    if label_keys.isdisjoint(map(settings.learns, settings.models)):
        listed = ", ".join(sorted(label_keys)[:20])
        raise InvalidInput(f"no model learns the labels of {origin} ({listed}); add a [models.NAME] table for each")
    return messages


def play_rounds(
    deployment: Deployment, model: str, messages: list[Message], check: Callable[[], None]
) -> Iterator[Round]:
    """Yield each round's predictions, made before its labels are sent. `check` raises if a server has stopped."""
    cluster, publisher, learns = deployment.cluster, Publisher(deployment), deployment.settings.learns(model)
    predictions = cluster.logs([deployment.settings.topic("predictions")])

    def wait_until(done: Callable[[], bool]) -> None:
        while not done():
            check()
            time.sleep(0.05)

    learned = min(FIRST_ROUND, len(messages) // 2)
    new = messages[:learned]
    while learned < len(messages):
        cluster.publish(map(publisher.labeled, new))
        wait_until(lambda: not read_lag(deployment).labeled and model_status(deployment, model).settled)
        new = messages[learned : learned + min(learned, LARGEST_ROUND)]
        documents = [message for message in new if message.keys() & {"text", "features", "vector"}]
        starts = cluster.offsets(predictions, "end")
        cluster.publish(map(publisher.unlabeled, documents))
        wait_until(lambda: not read_lag(deployment).unlabeled)
        ranges = [(key, starts[key], end) for key, end in cluster.offsets(predictions, "end").items()]
        made = (msgspec.json.decode(record.value, type=Prediction) for _, record in cluster.read(ranges))
        by_id = {prediction.id: prediction for prediction in made if prediction.model == model}
        short_for = deployment.short_label()
        yield Round(learned, [Scored(m, label_for(m, learns, short_for), by_id[m["id"]]) for m in documents])
        learned += len(new)
