"""Keeps the gauges of /metrics true. A figure that cannot be measured now is left out."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from itertools import zip_longest

from prometheus_client import Gauge

from stream_nb.errors import Unavailable
from stream_nb.service import metrics
from stream_nb.service.admin.status import labeled_lag, policy_status, serving_quality, unlabeled_lag
from stream_nb.service.deployment import Deployment
from stream_nb.service.recent_quality import recent_quality
from stream_nb.store.build import Superseded
from stream_nb.store.replica import Replica
from stream_nb.worker.unknown_words import UnknownWords

MEASURE_INTERVAL = 2
VALID_SECONDS = 10  # a server that hangs, or the thread that asks it, reports no error
LOCK_SECONDS = 1

Values = tuple[float | None, ...]  # one for each of some gauges, or none at all

_POLICY_GAUGES = (
    metrics.block_precision_target,
    metrics.blocking,
    metrics.block_threshold,
    metrics.review_threshold,
    *metrics.audited_precision,
    *metrics.audited_harm,
)


class Gauges:
    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment
        # Each is for one label value, and they are independent: Redis being away leaves the unlabeled lag known.
        self._measures: list[tuple[str, tuple[Gauge, ...], Callable[[], Values]]] = [
            ("labeled", (metrics.lag,), lambda: (labeled_lag(deployment),)),
            ("unlabeled", (metrics.lag,), lambda: (unlabeled_lag(deployment),)),
        ]
        of_a_model: list[tuple[tuple[Gauge, ...], Callable[[str], Values]]] = [
            ((metrics.accuracy, metrics.log_loss), self._quality),
            ((metrics.recent_accuracy, metrics.recent_log_loss, metrics.earlier_log_loss), self._recent_quality),
            ((metrics.flagged_sources,), self._flagged_sources),
            (_POLICY_GAUGES, self._policy),
        ]
        for name in deployment.catalogs:
            self._measures += [(name, gauges, partial(measure, name)) for gauges, measure in of_a_model]
        self._measured: list[tuple[float, Values]] = [(0.0, ())] * len(self._measures)
        self.unknown_words = UnknownWords()

    def measure_words(self, replicas: Mapping[str, Replica]) -> None:
        """Look up the sampled words. Call it in a loop; it needs no server."""
        models = {name: model for name, replica in replicas.items() if (model := replica.model) is not None}
        shares = self.unknown_words.measure(models)
        for name in replicas:
            _set((metrics.unknown_words,), name, (shares.get(name),))

    def measure(self) -> None:
        """Ask the servers. Call it in a loop."""
        for number, (_, _, measure) in enumerate(self._measures):
            values: Values = ()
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

    def _quality(self, name: str) -> Values:
        quality = serving_quality(self._deployment, name)
        return (quality.accuracy, quality.log_loss) if quality else ()

    def _recent_quality(self, name: str) -> Values:
        catalog = self._deployment.catalogs[name]
        live = catalog.head().live
        return recent_quality(catalog.build(live).recent_history(), time.time()) if live else ()

    def _flagged_sources(self, name: str) -> Values:
        catalog = self._deployment.catalogs[name]
        check = catalog.build(live).source_check() if (live := catalog.head().live) else None
        return (len(check.flagged),) if check else ()

    def _policy(self, name: str) -> Values:
        if not (policy := policy_status(self._deployment, name)):
            return ()
        blocking = None if policy.block_precision is None else policy.block_threshold is not None
        values: Values = policy.block_precision, blocking, policy.block_threshold, policy.review_threshold
        for rate in (policy.audited_blocks, policy.audited_allows):
            values += (rate.share, rate.low, rate.high, rate.labels) if rate else (None,) * 4
        return values


def _set(gauges: tuple[Gauge, ...], label: str, values: Values) -> None:
    """Set each gauge to its value, or remove it if it has none."""
    for gauge, value in zip_longest(gauges, values):
        if value is None:
            gauge.remove(label)
        else:
            gauge.labels(label).set(value)
