"""Every Prometheus metric of a worker."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)


def _counter(name: str, meaning: str, *label_names: str) -> Counter:
    return Counter(f"stream_nb_{name}", meaning, label_names, registry=REGISTRY)


def _gauge(name: str, meaning: str, label: str = "model") -> Gauge:
    return Gauge(f"stream_nb_{name}", meaning, [label], registry=REGISTRY)


records = _counter("records_total", "Records that this worker has read.", "kind")
predictions = _counter("predictions_total", "Predictions that Kafka has acknowledged.", "model")
actions = _counter("actions_total", "Acknowledged predictions of a model with a policy.", "model", "action")
dead_letters = _counter("dead_letters_total", "Records that this worker has dead-lettered.", "kind")
lag = _gauge("lag_records", "Records that the whole deployment has yet to read.", "kind")
latency = Histogram(
    "stream_nb_prediction_latency_seconds",
    "From the oldest record of each fetch to the acknowledgement of its predictions.",
    buckets=(0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60),
    registry=REGISTRY,
)
worker_ready = Gauge("stream_nb_worker_ready", "1 if this worker's /readyz answers 200.", registry=REGISTRY)
stalled = _gauge("task_stalled", "1 if this task of the worker has made no progress for `stall_timeout`.", "task")
staleness = _gauge("replica_staleness_seconds", "Time since this worker's copy was known to match Redis.")
labels = _gauge("model_labels", "Documents that count.")
features = _gauge("model_features", "Distinct features with a count.")
ready = _gauge("model_ready", "1 if this worker can score with the model.")
accuracy = _gauge("model_accuracy", "The serving model's accuracy, estimated from held-out labels.")
log_loss = _gauge("model_log_loss", "The serving model's log loss, estimated from held-out labels.")
recent_accuracy = _gauge("model_recent_accuracy", "Accuracy on the latest labels, scored before they were learned.")
recent_log_loss = _gauge("model_recent_log_loss", "Log loss on the latest labels, scored before they were learned.")
earlier_log_loss = _gauge("model_earlier_log_loss", "The same log loss, on the labels before the latest.")
unknown_words = _gauge("unknown_words_ratio", "The share of words in this worker's traffic that were never counted.")
flagged_sources = _gauge("flagged_sources", "Sources whose labels stand out.")
block_precision_target = _gauge("block_precision_target", "The policy's `block_precision`.")
blocking = _gauge("blocking", "1 if the evidence supports a threshold for `block_precision`.")
block_threshold = _gauge("block_threshold", "The risk from which documents are blocked.")
review_threshold = _gauge("review_threshold", "The risk from which documents go to review.")


def _audit_gauges(name: str, action: str) -> tuple[Gauge, ...]:
    return (
        _gauge(f"audited_{name}", f"The share of audited {action} that were labeled harmful."),
        _gauge(f"audited_{name}_low", "The lower end of its 95% interval."),
        _gauge(f"audited_{name}_high", "The upper end of its 95% interval."),
        _gauge(f"audited_{name}_labels", f"The audited {action} that it rests on."),
    )


audited_precision = _audit_gauges("precision", "blocks")
audited_harm = _audit_gauges("harm", "allows")
