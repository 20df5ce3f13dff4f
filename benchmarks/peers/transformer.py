"""The batch loop with sentence-transformers, on one thread, and LogisticRegression's weights."""

import torch
from sentence_transformers import SentenceTransformer

from benchmarks.peers.batch_loop import serve
from benchmarks.peers.common import ORIGINAL_ENCODER, read_job
from benchmarks.peers.scikit_learn_vectors import classifier

BATCH = 32  # texts, which `encode` sorts by length
MOST_LABELS = 1000  # the time to predict does not depend on them


def main() -> None:
    job = read_job()
    torch.set_num_threads(1)
    encoder = SentenceTransformer(ORIGINAL_ENCODER, device="cpu")
    classify = classifier(encoder.encode(job.texts[:MOST_LABELS], batch_size=BATCH), job.labels[:MOST_LABELS])
    serve(job, lambda documents: classify(documents, encoder.encode([d.text for d in documents], batch_size=BATCH)))


if __name__ == "__main__":
    main()
