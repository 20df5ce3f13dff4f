"""Imported once by the process that `ForkedWorker` forks from."""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as the command does, before it loads numpy

import stream_nb.cli.main
import stream_nb.worker.worker  # noqa: F401
from stream_nb.kafka.records import warm_up_records
from stream_nb.warm_up import warm_up_every_model

warm_up_records()
warm_up_every_model()
