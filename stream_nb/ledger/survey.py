"""One scan of a ledger, which tells a refit and held-out scores which labels to read."""

from collections.abc import Callable
from itertools import chain
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_128_digest

from stream_nb.arrays import Bytes, Flags, Ids, Ints
from stream_nb.counts.class_numbers import number_classes
from stream_nb.documents import Contents
from stream_nb.features.batch import Batch
from stream_nb.features.near_copies import group_near_copies, signatures
from stream_nb.features.vectors.packing import has_direction
from stream_nb.ledger.claim_batch import NO_CLAIMS, Claims
from stream_nb.ledger.scans import counted_pages, sizes_of, text_lengths
from stream_nb.ledger.upkeep import Ledger
from stream_nb.model.calibrated.repeats import LabeledTexts, hash_texts
from stream_nb.spec import Tokenizer

Filter = Callable[[Claims], Flags]


class Survey(NamedTuple):
    """A row for each label that counts, in the order of `hashes`."""

    turnover: int  # the model's, before the scan; labels that arrived during it may be missing
    hashes: Ids  # of the ids
    places: Ints  # in the scan, so labels that are stored together have near ones
    classes: Ints
    lengths: Ints  # of the texts
    sizes: Ints
    wanted: Flags
    texts: LabeledTexts | None
    groups: Ints | None  # the first row among each document's near-copies

    def is_current(self, ledger: Ledger) -> bool:
        """Return whether no label has been learned or unlearned since the scan began."""
        return self.turnover == ledger.model.counts.turnover


def survey_of(ledger: Ledger, *, texts: bool = False, groups: bool = False, only: Filter | None = None) -> Survey:
    """Scan the ledger. `texts` and `groups` are left out unless asked for, since they mean tokenizing every label.

    `only` picks the labels that are `wanted`, from a page of them.
    """
    model, numbers = ledger.model, dict[str, int]()
    turnover, tokenizer = model.counts.turnover, model.spec.tokenizer
    pages, text_hashes, of_texts, of_documents = [], [], [], []
    is_plain = texts  # if the documents hold nothing but texts, they are grouped as those are
    for labels in counted_pages(chain([NO_CLAIMS], ledger.scan_claims()), ledger.ranks):
        wanted = only(labels) if only and len(labels) else np.ones(len(labels), bool)
        classes = number_classes(labels.labels, numbers)
        pages.append((labels.hashes, classes, text_lengths(labels.texts), sizes_of(labels), wanted))
        batch = Batch(Contents(labels.texts, labels.features))
        is_plain = is_plain and not (any(labels.features) or any(labels.vectors))
        if texts:
            text_hashes.append(hash_texts(labels.texts))
            of_texts.append(signatures(batch, tokenizer, texts_alone=True))
        if groups:
            of_documents.append(of_texts[-1] if is_plain else _signatures_with_vectors(labels, batch, tokenizer))
    places = np.argsort(np.concatenate([page[0] for page in pages]))
    hashes, classes, lengths, sizes, wanted = (np.concatenate(column)[places] for column in zip(*pages, strict=True))
    del pages
    if is_plain:
        of_documents.clear()
    survey = Survey(turnover, hashes, places, classes, lengths, sizes, wanted, None, None)
    if texts:
        alike = LabeledTexts(np.concatenate(text_hashes)[places], classes, list(numbers), _grouped(of_texts, places))
        survey = survey._replace(texts=alike, groups=alike.groups if is_plain else None)
    return survey._replace(groups=_grouped(of_documents, places)) if groups and not is_plain else survey


def _grouped(pages: list[Bytes], places: Ints) -> Ints:
    signed = np.concatenate(pages)
    pages.clear()  # or there would be three copies at once
    return group_near_copies(signed.take(places, axis=0))


def _signatures_with_vectors(labels: Claims, batch: Batch, tokenizer: Tokenizer) -> Bytes:
    """Return the signatures. Where a text is too short to tell, equal documents that have a vector are copies too."""
    signed = signatures(batch, tokenizer)
    for row in np.flatnonzero(~signed.any(axis=1)).tolist() if any(labels.vectors) else ():
        if (vector := labels.vectors[row]) and has_direction(vector):
            content = vector + repr((labels.texts[row], sorted((labels.features[row] or {}).items()))).encode()
            signed[row] = np.frombuffer(xxh3_128_digest(content) + xxh3_128_digest(content, 1), np.uint8)
    return signed
