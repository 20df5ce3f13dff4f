"""The features that decided a prediction, by name."""

from collections.abc import Container

import numpy as np
from msgspec.json import decode, encode

from stream_nb.arrays import Floats, Ints
from stream_nb.documents import Content, Contents
from stream_nb.features.batch import Batch, Tokens, TokensWithSpans
from stream_nb.features.ignored import without_ignored_words
from stream_nb.features.structured import code, read_fields
from stream_nb.features.text.feature_names import SHOWN
from stream_nb.features.text.masking import masked
from stream_nb.features.text.tokenize import DOCUMENT
from stream_nb.model.evidence import Evidence, EvidenceLists
from stream_nb.model.explain_kernels import group_by_word, strongest
from stream_nb.model.method import Grounds, Method
from stream_nb.spec import ModelSpec

RECURRING_TEXT = "(recurring text)"
MEANING = "(meaning)"


def tokens_with_spans(spec: ModelSpec, batch: Batch) -> TokensWithSpans:
    return without_ignored_words(spec, batch).noted(spec.tokenizer, rich=spec.traits.ngrams)


def field_name(document: Content, name: str) -> str:
    return f"{_shortened(name)}={_shortened(code((document.features or {})[name]))}"


def explain(
    spec: ModelSpec, method: Method, columns: Container[int], batch: Batch, grounds: Grounds, classes: Ints, limit: int
) -> EvidenceLists:
    """Return each document's strongest features. The weight of one is the `margin` that it adds for the class.

    Their names go into the predictions topic, so long numbers, such as those of phones, are masked.
    """
    if grounds.texts != batch.texts:
        batch = Batch(Contents(grounds.texts, batch.features))
    spans, fields = tokens_with_spans(spec, batch), read_fields(spec, batch.features, columns)
    groups, firsts, times = _groups(spec, spans)
    owners = spans.places[:, DOCUMENT][spans.words[firsts]]
    weights = method.explain_text(groups, owners, classes[owners]) * times
    if fields:
        owners = np.append(owners, fields.documents)
        weights = np.append(weights, method.explain_fields(fields, classes[fields.documents]))
    chosen, starts = strongest(weights, owners, len(batch), limit)
    names = spans.masked().json_names(firsts[chosen[chosen < len(firsts)]])
    if fields:
        words, documents = iter(decode(names)), fields.documents.tolist()
        listed_names = [
            next(words) if position < 0 else _masked_name(batch.documents[documents[position]], fields.name(position))
            for position in (chosen - len(firsts)).tolist()
        ]
        names = encode(listed_names)
    found = EvidenceLists(names, weights[chosen], np.diff(starts))
    if not len(grounds.recurring):
        return found
    by_document = list(found)
    for row, weight in zip(grounds.recurring.tolist(), grounds.margins.tolist(), strict=True):
        listed = [*by_document[row], Evidence(RECURRING_TEXT, weight)]
        by_document[row] = sorted(listed, key=lambda found: -found.weight)[:limit]
    return EvidenceLists.of(by_document)


def with_meaning(evidence: EvidenceLists, factors: Floats, margins: Floats, limit: int) -> EvidenceLists:
    """Return the evidence with its weights times `factors`, and with what vectors added, which always has a place."""
    revised = list(evidence)
    for row in np.flatnonzero(margins).tolist():
        scaled = [Evidence(one.feature, one.weight * factors.item(row)) for one in revised[row]]
        listed = [*scaled[: limit - 1], Evidence(MEANING, margins.item(row))]
        revised[row] = sorted(listed, key=lambda found: -found.weight)
    return EvidenceLists.of(revised)


def _groups(spec: ModelSpec, spans: TokensWithSpans) -> tuple[Tokens, Ints, Ints | int]:
    """Return the groups of ids that show as one feature, the position of each one's first id, and its repeats."""
    ids = spans.tokens.ids
    if spec.traits.ngrams:
        grouped, starts, firsts = group_by_word(ids, spans.words, len(spans.places))
        return Tokens(grouped, starts), firsts, 1
    repeats = np.zeros(len(ids), np.int64)
    _, firsts, times = np.unique(ids + spans.places[:, DOCUMENT].view(np.uint64), return_index=True, return_counts=True)
    repeats[firsts] = times
    firsts = np.flatnonzero(repeats)
    return Tokens(ids[firsts], np.arange(len(firsts) + 1)), firsts, 1 if spec.traits.binary else repeats[firsts]


def _masked_name(document: Content, name: str) -> str:
    """Return `field_name` with long numbers hidden. A number with a fraction is a measurement, and stays."""
    value = (document.features or {})[name]
    shown = code(value) if isinstance(value, float) and not value.is_integer() else masked(code(value))
    return f"{_shortened(masked(name))}={_shortened(shown)}"


def _shortened(text: str) -> str:
    return text if len(text) <= SHOWN else text[:SHOWN] + "…"
