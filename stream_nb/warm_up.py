"""Compiles the kernels, or loads them from numba's cache. An image runs this once, when it is built."""

from collections.abc import Iterable
from typing import get_args

from msgspec import Raw

from stream_nb.counts.counting import Tally
from stream_nb.documents import Document
from stream_nb.features.batch import Batch
from stream_nb.features.near_copies import group_near_copies, signatures
from stream_nb.features.text.visible import visible_text
from stream_nb.messages.prediction_json import predict_json
from stream_nb.model.calibrated.refit import refit
from stream_nb.model.model import Model
from stream_nb.spec import MethodName, ModelSpec, Policy, Tokenizer

_FEW_AND_MANY_CLASSES = 2, 30  # which are scored by different kernels
_POLICY = Policy(audit=0.5, block_precision=0.9)


def warm_up(specs: Iterable[ModelSpec], *, refits: bool = False) -> None:
    """Run every kernel that these models use under their lock; with `refits`, also those that a refit uses."""
    documents = [
        Document(text=f"word{n % 2} and {n}", features={"n": n, "kind": str(n % 3)}, vector=Raw(b"[1,%d]" % n))
        for n in range(60)
    ]
    batch, ids = Batch(documents), [""] * len(documents)
    if refits:
        group_near_copies(signatures(batch, "whitespace"))
    for method, tokenizer, smoothed in {(spec.method, spec.tokenizer, spec.alpha > 0) for spec in specs}:
        visible_text("<br>", tokenizer)
        for size in _FEW_AND_MANY_CLASSES:
            model = Model(ModelSpec(method, tokenizer, alpha=float(smoothed), policy=_POLICY, harmless="0"))
            classes = [str(n % size) for n in range(len(documents))]
            tally = Tally(model.spec, batch, classes, [1] * len(documents))
            model.apply(tally.delta([0] * len(tally.fingerprints))[0])
            predict_json("", model, batch, ids, evidence="always", listed_classes=size)
            if refits and model.spec.traits.calibrated:
                refit(model, documents, classes)


def warm_up_every_model() -> None:
    specs = [
        ModelSpec(method, tokenizer, alpha=alpha)
        for method in get_args(MethodName)
        for tokenizer in get_args(Tokenizer)
        for alpha in (0.0, 1.0)
    ]
    warm_up(specs, refits=True)


if __name__ == "__main__":
    from stream_nb.kafka.records import warm_up_records

    warm_up_records()
    warm_up_every_model()
