"""Each test runs in a new process, where no kernel is loaded yet."""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

import pytest
from numba.core.registry import CPUDispatcher

from stream_nb.classifier import Classifier
from stream_nb.spec import ModelSpec
from stream_nb.warm_up import warm_up


def signatures():
    modules = [module for name, module in sys.modules.items() if name.startswith("stream_nb")]
    kernels = [value for module in modules for value in vars(module).values() if isinstance(value, CPUDispatcher)]
    return {f"{kernel.__name__}{signature}" for kernel in kernels for signature in kernel.signatures}


def loaded_late(spec):
    warm_up([spec])
    light = "scipy.optimize" not in sys.modules
    warm_up([spec], refits=True)
    warm = signatures()
    for classes in (2, 3, 40):
        classifier = Classifier(spec)
        documents = [{"text": f"w{n % classes} é{n}", "features": {"n": n, "odd": n % 2 == 1}} for n in range(200)]
        ids = classifier.learn(documents, [n % classes for n in range(200)])
        for document in ("é7", "", "w1 " * 5000, {"features": {"n": 1}}, documents[0]):
            classifier.explain(document)
        classifier.top()
        classifier.counts("w1")
        classifier.forget(ids[:100])
        classifier.explain(documents)
    return light, signatures() - warm


@pytest.mark.parametrize("spec", [ModelSpec(), ModelSpec("bernoulli", "whitespace", alpha=0.0)], ids=lambda s: s.method)
def test_no_kernel_is_left_to_load_after_a_warm_up(spec):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(loaded_late, spec).result() == (True, set())
