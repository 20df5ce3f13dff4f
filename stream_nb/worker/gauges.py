"""Keeps the gauges of /metrics true. A figure that cannot be measured now is left out."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from prometheus_client import Gauge

from stream_nb.errors import Unavailable
from stream_nb.service import metrics
from stream_nb.service.admin.status import labeled_lag, serving_quality, unlabeled_lag
from stream_nb.service.deployment import Deployment
from stream_nb.store.build import Superseded
from stream_nb.store.replica import Replica

MEASURE_INTERVAL = 2
VALID_SECONDS = 10  # a server that hangs, or the thread that asks it, reports no error
LOCK_SECONDS = 1


class Gauges:
    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment
        # Each is for one label value, and they are independent: Redis being away leaves the unlabeled lag known.
        self._measures: list[tuple[str, tuple[Gauge, ...], Callable[[], tuple[float, ...]]]] = [
            ("labeled", (metrics.lag,), lambda: (labeled_lag(deployment),)),
            ("unlabeled", (metrics.lag,), lambda: (unlabeled_lag(deployment),)),
        ]
        for name in deployment.catalogs:
            self._measures.append((name, (metrics.accuracy, metrics.log_loss), partial(self._quality, name)))
        self._measured: list[tuple[float, tuple[float, ...]]] = [(0.0, ())] * len(self._measures)

    def measure(self) -> None:
        """Ask the servers. Call it in a loop."""
        for number, (_, _, measure) in enumerate(self._measures):
            values: tuple[float, ...] = ()
            with suppress(Unavailable, Superseded):
                values = measure()
            self._measured[number] = time.monotonic(), values

    def publish(self, replicas: Mapping[str, Replica]) -> None:
        """Set the gauges for a scrape. This needs no server."""
        for (label, gauges, _), (measured_at, values) in zip(self._measures, self._measured, strict=True):
            _set(gauges, label, values if time.monotonic() < measured_at + VALID_SECONDS else ())
        for name, replica in replicas.items():
            model, sizes = replica.model, tuple[float, ...]()
            metrics.ready.labels(name).set(model is not None)
            metrics.staleness.labels(name).set(replica.staleness)
            if model is not None and model.lock.acquire(timeout=LOCK_SECONDS):
                try:
                    sizes = sum(model.documents.values()), model.features
                finally:
                    model.lock.release()
            _set((metrics.labels, metrics.features), name, sizes)

    def _quality(self, name: str) -> tuple[float, ...]:
        quality = serving_quality(self._deployment, name)
        if quality is None or quality.accuracy is None or quality.log_loss is None:
            return ()
        return quality.accuracy, quality.log_loss


def _set(gauges: tuple[Gauge, ...], label: str, values: tuple[float, ...]) -> None:
    """Set each gauge to its value, or remove them all if there are no values."""
    for number, gauge in enumerate(gauges):
        if values:
            gauge.labels(label).set(values[number])
        else:
            gauge.remove(label)
