"""The features that decided a prediction, by name."""

import numpy as np

from stream_nb.model.batch import Batch, describe
from stream_nb.model.delta import Floats, Ints
from stream_nb.model.documents import Content
from stream_nb.model.features import owners_of, text_tokens
from stream_nb.model.fields import code, read_fields
from stream_nb.model.method import Method
from stream_nb.model.prediction import Evidence
from stream_nb.model.spec import ModelSpec

_NEGLIGIBLE = 1e-9


def word_names(spec: ModelSpec, document: Content, ids: set[int]) -> dict[int, str]:
    named = describe(document.text or "", spec.tokenizer, spec.method == "calibrated", only=ids)
    return {feature.id: feature.name for feature in named}


def field_name(document: Content, name: str) -> str:
    return f"{name}={code((document.features or {})[name])}"


def explain(spec: ModelSpec, method: Method, batch: Batch, classes: Ints, limit: int) -> list[list[Evidence]]:
    """A feature's weight is what it adds to the score of the document's class, less the mean for the other classes."""
    tokens, fields = text_tokens(spec, batch), read_fields(spec, batch.documents)
    owners = owners_of(tokens)
    leads = np.empty(len(owners))
    for block, shares in method.explain_text(tokens):
        leads[block] = _lead(shares, classes[owners[block]])
    # Textbook methods keep a word's repeats, which are shown as one.
    _, firsts, times = np.unique(tokens.ids + owners.view(np.uint64), return_index=True, return_counts=True)
    ids, owners = tokens.ids[firsts].tolist(), owners[firsts]
    weights = leads[firsts] * times
    if fields:
        owners = np.append(owners, fields.documents)
        weights = np.append(weights, _lead(method.explain_fields(fields, len(batch)), classes[fields.documents]))
    order = np.lexsort((-weights, owners))
    order = order[np.abs(weights[order]) > _NEGLIGIBLE]
    bounds = np.searchsorted(owners[order], np.arange(len(batch) + 1)).tolist()
    evidence = []
    for document, start, end in zip(batch.documents, bounds, bounds[1:], strict=False):
        strongest = order[start:end][:limit]
        places = strongest.tolist()
        words = word_names(spec, document, {ids[at] for at in places if at < len(ids)})
        names = [
            field_name(document, fields.names[at - len(ids)]) if fields and at >= len(ids) else words[ids[at]]
            for at in places
        ]
        evidence.append(
            [Evidence(n, float(f"{w:.6g}")) for n, w in zip(names, weights[strongest].tolist(), strict=True)]
        )
    return evidence


def _lead(shares: Floats, classes: Ints) -> Floats:
    own = shares[np.arange(len(shares)), classes]
    return np.asarray(own - (shares.sum(axis=1) - own) / (shares.shape[1] - 1))
