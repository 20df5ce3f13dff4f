"""Invented documents whose classes overlap, so that a threshold matters. Each is new, and names its class in its id."""

import itertools

import numpy as np

_numbers = itertools.count()
TARGETS = {"harmless": "ham", "policy": {"block_precision": 0.9, "audit": 0.1}}


def documents(count, harmful_share, seed, harmful="spam", labeled=False):
    random = np.random.default_rng(seed)
    classes = np.where(random.random(count) < harmful_share, harmful, "ham")
    words = random.normal(np.where(classes == "ham", 0, 13)[:, None], 10, (count, 12)).round().astype(int) + 200
    return [
        {"id": f"{name}-{seed}-{next(_numbers)}", "text": " ".join(f"w{word}" for word in own)}
        | ({"label": name} if labeled else {})
        for name, own in zip(classes.tolist(), words.tolist(), strict=True)
    ]


def truth(id):
    return id.split("-")[0]


def precision_and_recall(actions):
    """Of blocks, given (id, action) pairs. With no block, precision is 1."""
    harmful, blocked = np.array([(truth(id) != "ham", action == "block") for id, action in actions]).T
    return harmful[blocked].mean() if blocked.any() else 1.0, blocked[harmful].mean()
