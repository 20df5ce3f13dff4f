"""Simulated sources of labels, honest and not."""

from collections.abc import Sequence
from itertools import islice

import numpy as np

from benchmarks.accuracy import Message
from stream_nb import Classifier

BAD_LABELS = 100
ORDINARY, EACH = 5, 400  # honest sources that see ordinary traffic, and their labels
POOL = 1500  # documents from which the odd traffic is picked
ODD = 100  # labels of a source with odd traffic, at most


def ten_sources(
    messages: Sequence[Message], harmless: str, seed: int, honest_first: int = 0, bad_labels: int = BAD_LABELS
) -> list[Message]:
    """Return the labels of ten sources. The one named "bad" gives `honest_first` true labels before it turns."""
    random = np.random.default_rng(seed)
    shuffled = iter([messages[row] for row in random.permutation(len(messages))])

    def deal(count: int, source: str) -> list[Message]:
        return [{"text": m["text"], "label": m["label"], "source": source} for m in islice(shuffled, count)]

    labels = [message for number in range(ORDINARY) for message in deal(EACH, f"honest-{number}")]
    model = Classifier()
    model.learn(labels)
    labels += deal(honest_first, "bad")
    labels += [{**m, "label": harmless} if random.random() < 0.5 else m for m in deal(bad_labels, "bad")]

    pool = deal(POOL, "")
    classes, probabilities, _ = model.scores(pool)
    truths, half = np.array([m["label"] for m in pool]), np.arange(len(pool)) % 2 == 0
    by_doubt = np.argsort(probabilities.max(axis=1))
    odd = {
        "hard cases": by_doubt[half[by_doubt]],
        "mistakes": np.flatnonzero(~half & (np.array(classes)[probabilities.argmax(axis=1)] != truths)),
    }
    more = deal(POOL // 2, "")
    labels += [{**pool[row], "source": source} for source, rows in odd.items() for row in rows[:ODD]]
    labels += [{**m, "source": "only harm"} for m in more if m["label"] != harmless][:ODD]
    return labels + [{**m, "source": "only harmless"} for m in more if m["label"] == harmless][:ODD]
