"""The batch loop with one fixed answer: the cost of Kafka and JSON alone."""

from benchmarks.peers.batch_loop import serve
from benchmarks.peers.common import Prediction, prediction_of, read_job


def main() -> None:
    job = read_job()
    classes = sorted(set(job.labels))
    fixed = prediction_of("", dict.fromkeys(classes, 1 / len(classes)))
    label, table = fixed.label, fixed.probabilities
    serve(job, lambda documents: [Prediction(each.id, "default", 1, "ok", label, table) for each in documents])


if __name__ == "__main__":
    main()
