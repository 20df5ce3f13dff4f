"""Compares the models in Redis, the workers' predictions and the dead letters with what they must be."""

import json
import math
import time
from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Any

from kafka import KafkaConsumer, TopicPartition

from benchmarks.faults.expectation import Claim, Counts, vector_of, winners
from benchmarks.faults.load import WORDS, Load
from benchmarks.faults.waiting import Violation, wait_until_none
from stream_nb import Classifier
from stream_nb.errors import Unavailable
from stream_nb.model.model import Model
from stream_nb.service.admin.queries import load_model
from stream_nb.service.deployment import Deployment

# Each model is named after its method. The calibrated one counts a word once in a document.
MODELS: dict[str, Callable[[list[str]], Iterable[str]]] = {"multinomial": list, "calibrated": set}


def miscount(model: Model, claims: list[Claim]) -> str | None:
    """Return how the model differs from the counts of the winning `claims`, or None if it does not."""
    method = model.spec.method
    expected = Counts(claims, MODELS[method])
    if model.documents != expected.documents:
        return f"{method} has the documents {model.documents}, not {dict(sorted(expected.documents.items()))}"
    for word in WORDS:
        if model.word_counts(word) != expected.of(word):
            return f"{method} counts {word!r} as {model.word_counts(word)}, not {expected.of(word)}"
    # Only the product defines n-grams and sums of vectors, so compare those with a model that learns in one pass.
    clean = Classifier(model.spec)
    clean.learn([{"text": claim.text, "vector": vector_of(claim.text), "label": claim.label} for claim in claims])
    return None if model.digest() == clean._ledger.model.digest() else f"{method} differs from one clean pass"


class Checker:
    def __init__(self, brokers: str, deployment: Deployment, load: Load, require_alive: Callable[[], None]) -> None:
        self._deployment, self._load, self._require_alive = deployment, load, require_alive
        settings = deployment.settings
        self._consumer = KafkaConsumer(
            bootstrap_servers=brokers,
            auto_offset_reset="earliest",
            fetch_max_wait_ms=50,
            reconnect_backoff_max_ms=500,
            metrics_enabled=False,
        )
        topics = settings.topic("predictions"), settings.topic("dead-letters")
        self._consumer.assign([TopicPartition(topic, at) for topic in topics for at in range(settings.partitions)])
        self._predictions: dict[str, dict[bytes, Any]] = {name: {} for name in MODELS}
        self._dead_letters: set[bytes] = set()
        self._versions: dict[tuple[object, ...], int] = {}
        self.repeated_predictions = 0

    def close(self) -> None:
        self._consumer.close()

    def check_everything(self) -> None:
        with self._load.held():
            claims = winners(self._load.claims)
            for name in MODELS:
                wait_until_none(partial(self._miscount, name, claims), despite=Unavailable)
            wait_until_none(partial(self._wrong_replica, Counts(claims, list)))
            self.wait_for_predictions(self._load.documents)
            wait_until_none(self._missing_dead_letters)

    def wait_for_predictions(self, keys: Collection[bytes]) -> None:
        def complaint() -> str | None:
            self._read_output()
            missing = [(key, name) for name, found in self._predictions.items() for key in keys if key not in found]
            return f"{len(missing)} predictions are missing, such as {missing[0]}" if missing else None

        wait_until_none(complaint)

    def _miscount(self, name: str, claims: list[Claim]) -> str | None:
        self._require_alive()
        if found := miscount(load_model(self._deployment, name), claims):
            time.sleep(0.2)  # leaves the cores to the workers
        return found

    def _wrong_replica(self, expected: Counts) -> str | None:
        """Score a document on every partition, and describe the first prediction that the counts do not give."""
        texts = self._load.probe()
        self.wait_for_predictions(texts)
        for key, text in texts.items():
            found, right = self._predictions["multinomial"][key]["probabilities"], expected.probabilities(text)
            if found.keys() != right.keys() or not all(math.isclose(found[c], right[c], rel_tol=1e-5) for c in found):
                return f"a worker scores {text!r} as {found}, not {right}"
        return None

    def _missing_dead_letters(self) -> str | None:
        self._read_output()
        missing = self._load.malformed - self._dead_letters
        return f"{len(missing)} bad records have no dead letter, such as {min(missing)!r}" if missing else None

    def _read_output(self) -> None:
        self._require_alive()
        for records in self._consumer.poll(50, max_records=100_000).values():
            for record in records:
                if record.topic.endswith("predictions"):
                    self._note_prediction(record)
                elif record.key in self._load.malformed:
                    self._dead_letters.add(record.key)
                else:
                    raise Violation(f"a good record was dead-lettered: {record.value!r}, {record.headers}")

    def _note_prediction(self, record: Any) -> None:
        prediction = json.loads(record.value)
        if (prediction["status"] == "invalid") != (record.key in self._load.malformed):
            raise Violation(f"the record {record.key!r} has the wrong status: {prediction}")
        model, worker, partition = prediction["model"], tuple(record.headers), record.key.partition(b":")[0]
        before = self._versions.get((model, worker, partition), 0)
        if prediction["version"] < before:
            raise Violation(f"the worker with the headers {worker} went back from version {before}: {prediction}")
        self._versions[model, worker, partition] = prediction["version"]
        self.repeated_predictions += record.key in self._predictions[model]
        self._predictions[model][record.key] = prediction
