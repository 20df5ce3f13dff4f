"""Refitting a ledger's model: first the weights of its counts, and then those of its vectors."""

import numpy as np
from msgspec.structs import replace

from stream_nb.counts.class_numbers import number_classes
from stream_nb.counts.delta import Calibration, Delta
from stream_nb.ledger.claim import Claim
from stream_nb.ledger.scans import counted_pages, lengths_of
from stream_nb.ledger.upkeep import Ledger
from stream_nb.ledger.vector_refit import with_vector_fits
from stream_nb.model.calibrated import refit as calibration
from stream_nb.model.calibrated.repeats import find_repeats
from stream_nb.model.calibrated.sample import affordable, choose_rows

SPARE_TEXT = 4  # read this many times the text that a refit can use, since it then drops duplicates


def refit(ledger: Ledger) -> None:
    """Fit the calibrated method's weights to the claims that count now."""
    if fitted := fit_calibration(ledger):
        ledger.append(Delta(calibration=fitted))


def fit_calibration(ledger: Ledger) -> Calibration | None:
    """Return the weights that a refit would give, or None if the method has none."""
    model = ledger.model
    if not model.spec.traits.calibrated:
        return None
    turnover = model.counts.turnover  # labels that arrive during the scan may be missing from the sample
    sample = _sample(ledger)
    labels = ((page.texts, page.labels) for page in counted_pages(ledger.scan_claims(), ledger.ranks))
    repeats = find_repeats(sample, labels, ledger.size(), model.spec.tokenizer)
    fitted = calibration.refit(ledger.model, sample, [claim.label or "" for claim in sample], repeats).calibration
    return fitted and with_vector_fits(ledger, replace(fitted, turnover=turnover))


def _sample(ledger: Ledger) -> list[Claim]:
    """Return the labels to refit on."""
    numbers: dict[str, int] = {}
    pages = [
        (page.hashes, number_classes(page.labels, numbers), lengths_of(page.texts))
        for page in counted_pages(ledger.scan_claims(), ledger.ranks)
    ]
    if not pages:
        return []
    hashes, classes, lengths = map(np.concatenate, zip(*pages, strict=True))
    rows = choose_rows(hashes, classes)
    chosen = hashes[rows[: affordable(lengths[rows], SPARE_TEXT)]]
    found: dict[int, Claim] = {}
    for page in counted_pages(ledger.scan_claims(chosen), ledger.ranks):
        found.update(zip(page.hashes.tolist(), page, strict=True))
    return [found[hash] for hash in chosen.tolist() if hash in found]
