"""`Classifier` behind scikit-learn's interface."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from stream_nb.arrays import Floats
from stream_nb.classifier import Classifier
from stream_nb.documents import class_key
from stream_nb.errors import InvalidInput
from stream_nb.frames import as_documents
from stream_nb.messages.inputs import class_name
from stream_nb.spec import MethodName, ModelSpec, Tokenizer

try:
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.utils.multiclass import check_classification_targets, unique_labels
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError("Estimator needs scikit-learn 1.6 or later: pip install --upgrade scikit-learn") from error

_DEFAULT = ModelSpec()


class Estimator(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A scikit-learn classifier that takes raw texts, messages, or a table of texts, numbers and categories.

    `settings` holds any other keywords of `Classifier`. The fitted one is `classifier_`.

    >>> Estimator(method="multinomial").fit(["free prize", "see you soon"], [1, 0]).predict(["a prize"])
    array([1])
    """

    def __init__(
        self,
        *,
        method: MethodName = _DEFAULT.method,
        tokenizer: Tokenizer = _DEFAULT.tokenizer,
        alpha: float = _DEFAULT.alpha,
        prior: Literal["empirical", "smoothed", "uniform"] = _DEFAULT.prior,
        categorical: Sequence[str] = _DEFAULT.categorical,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.method, self.tokenizer, self.alpha, self.prior = method, tokenizer, alpha, prior
        self.categorical, self.settings = categorical, settings

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "classifier_")

    def fit(self, X: Any, y: Any) -> Self:
        """Forget everything, then learn these documents."""
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        return self.partial_fit(X, y)

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Learn these documents too. A new class may come at any time, so `classes` is optional."""
        first = not self.__sklearn_is_fitted__()
        y = validate_data(self, y=y, reset=False)
        check_classification_targets(y)
        documents = self._documents(X, first)
        known = unique_labels(y, *([] if classes is None else [classes]), *([] if first else [self.classes_]))
        if len(set(map(_key, known.tolist()))) < len(known):
            raise InvalidInput("two classes differ only in letter case or spaces, which is one class here; merge them")
        classifier = Classifier(**self._keywords()) if first else self.classifier_
        # Refits sample documents by id, so fixed ids make a fit repeatable.
        seen = 0 if first else self._rows_seen
        messages = [
            {"id": f"row {row}", **({"text": document} if isinstance(document, str) else document)}
            for row, document in enumerate(documents, seen + 1)
        ]
        classifier.learn(messages, y.tolist())
        self.classifier_: Classifier = classifier
        self.classes_: NDArray[Any] = known
        self._rows_seen: int = seen + len(messages)
        return self

    def predict_proba(self, X: Any) -> Floats:
        """Return a row for each document, with a column for each of `classes_`."""
        check_is_fitted(self)
        documents = self._documents(X, first=False)
        scores = self.classifier_.scores(documents)
        columns = {_key(label): column for column, label in enumerate(self.classes_.tolist())}
        probabilities = np.zeros((len(documents), len(columns)))
        probabilities[:, [columns[class_key(name)] for name in scores.classes]] = scores.probabilities
        return probabilities

    def predict_log_proba(self, X: Any) -> Floats:
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def predict(self, X: Any) -> NDArray[Any]:
        likeliest: NDArray[np.intp] = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def _keywords(self) -> dict[str, Any]:
        alpha = float(self.alpha) if isinstance(self.alpha, Real) else self.alpha  # a grid search gives numpy's
        named = {"method": self.method, "tokenizer": self.tokenizer, "prior": self.prior}
        return {**named, "alpha": alpha, "categorical": self.categorical, **(self.settings or {})}

    def _documents(self, X: Any, first: bool) -> list[Any]:
        """Return X as documents. The first table also settles which of its columns hold text."""
        if isinstance(X, str | Mapping) and not hasattr(X, "shape"):  # one kind of sparse matrix is a dictionary
            raise InvalidInput("X must hold a document for each row; put a single one in a list")
        X = list(X) if isinstance(X, Iterator) else X
        if not hasattr(self, "n_features_in_") and _lists_documents(X):
            return as_documents(X)
        if not first and not hasattr(self, "n_features_in_"):
            raise InvalidInput("this estimator learned a list of texts or messages; give it such a list, not a table")
        if hasattr(X, "columns"):  # a data frame, whose columns keep their own types
            validate_data(self, X, reset=first, skip_check_array=True)
        else:
            dtype = object if isinstance(X, list | tuple) else None  # or numbers beside strings would become strings
            X = validate_data(self, X, reset=first, dtype=dtype, ensure_all_finite=False)
        documents = as_documents(X)
        rows = [document.get("features") or {} for document in documents]
        if first:
            self._text_features, self._categories = _column_kinds(rows, self.categorical)
        for document, features in zip(documents, rows, strict=True):
            document.pop("id", None)  # every row counts, as resampling expects
            if texts := [str(features.pop(name)) for name in self._text_features if name in features]:
                document["text"] = "\n".join(filter(None, [document.get("text"), *texts]))
            features.update({name: str(features[name]) for name in self._categories if name in features})
        return documents


def _key(label: Any) -> str:
    return class_key(class_name(label) or "")


def _lists_documents(X: Any) -> bool:
    """Return whether X is a flat collection of texts or messages, rather than a table."""
    flat = not hasattr(X, "columns") and getattr(X, "ndim", 1) == 1 and np.iterable(X)
    return flat and any(isinstance(item, str | Mapping) for item in X)


def _column_kinds(rows: list[dict[str, Any]], categorical: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the features that hold text, being mostly distinct phrases, and the others that are not all numbers."""
    columns = defaultdict(list)
    for features in rows:
        for name, value in features.items():
            if isinstance(value, list | np.ndarray) and len(value) and isinstance(value[0], float | np.floating):
                raise InvalidInput(f"the column {name!r} holds lists of numbers; rename it to `vector`, or drop it")
            if not isinstance(value, Real):
                columns[name].append(str(value))
    phrases = {name: sum(" " in cell for cell in set(cells)) / len(cells) for name, cells in columns.items()}
    texts = [name for name, share in phrases.items() if share > 0.5 and name not in categorical]
    return texts, [name for name in columns if name not in texts]
