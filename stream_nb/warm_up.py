"""Compiles the kernels, or loads them from numba's cache. An image runs this once, when it is built."""

from collections.abc import Iterable
from typing import get_args

from stream_nb.classifier import Classifier
from stream_nb.model.spec import Method, ModelSpec, Tokenizer


def warm_up(specs: Iterable[ModelSpec]) -> None:
    for method, tokenizer in {(spec.method, spec.tokenizer) for spec in specs}:
        classifier = Classifier(method=method, tokenizer=tokenizer)
        documents = [{"text": f"word{n % 2} and {n}", "features": {"n": n, "kind": str(n % 3)}} for n in range(40)]
        ids = classifier.learn(documents, [n % 2 for n in range(40)])
        classifier.explain(documents[:2])
        classifier.forget(ids)


if __name__ == "__main__":
    from stream_nb.streaming.records import warm_up_records

    warm_up_records()
    warm_up(ModelSpec(method, tokenizer) for method in get_args(Method) for tokenizer in get_args(Tokenizer))
