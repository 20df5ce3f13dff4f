"""Streaming Naive Bayes on Kafka and Redis."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from stream_nb.errors import InvalidInput
from stream_nb.spec import ModelSpec, Policy

if TYPE_CHECKING:
    from stream_nb.classifier import Classifier
    from stream_nb.estimator import Estimator as Estimator
    from stream_nb.messages.prediction import Prediction

# Estimator is left out, so that `import *` works without scikit-learn.
__all__ = ["Classifier", "InvalidInput", "ModelSpec", "Policy", "Prediction"]


def __getattr__(name: str) -> Any:
    # Imported on use: numba takes a while to load, and most commands do without it.
    if name in ("Classifier", "Prediction"):
        return getattr(import_module("stream_nb.classifier"), name)
    if name == "Estimator":
        return import_module("stream_nb.estimator").Estimator
    raise AttributeError(name)
