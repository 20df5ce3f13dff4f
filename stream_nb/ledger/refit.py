"""Refitting a ledger's model: first the weights of its counts, and then those of its vectors."""

from msgspec.structs import replace

from stream_nb.counts.delta import Calibration, Delta
from stream_nb.ledger.claim import Claim
from stream_nb.ledger.scans import counted_pages
from stream_nb.ledger.survey import Survey, survey_of
from stream_nb.ledger.upkeep import Ledger
from stream_nb.ledger.vector_refit import with_vector_fits
from stream_nb.model.calibrated import refit as calibration
from stream_nb.model.calibrated.repeats import find_repeats, suggests_repeats
from stream_nb.model.calibrated.sample import affordable, choose_rows

SPARE_TEXT = 4  # read this many times the text that a refit can use, since it then drops duplicates


def refit(ledger: Ledger) -> None:
    """Fit the calibrated method's weights to the claims that count now."""
    if fitted := fit_calibration(ledger):
        ledger.append(Delta(calibration=fitted))


def fit_calibration(ledger: Ledger, survey: Survey | None = None) -> Calibration | None:
    """Return the weights that a refit would give, or None if the method has none. A fresh `survey` spares the scan."""
    spec = ledger.model.spec
    if not spec.traits.calibrated:
        return None
    survey = survey or survey_of(ledger)
    sample, repeats = _sample(ledger, survey), None
    if suggests_repeats(sample, len(survey.hashes), spec.tokenizer):
        texts = survey.texts or survey_of(ledger, texts=True).texts
        repeats = find_repeats(sample, texts) if texts else None
    fitted = calibration.refit(ledger.model, sample, [claim.label or "" for claim in sample], repeats).calibration
    return fitted and with_vector_fits(ledger, replace(fitted, turnover=survey.turnover))


def _sample(ledger: Ledger, survey: Survey) -> list[Claim]:
    """Return the labels to refit on."""
    rows = choose_rows(survey.hashes, survey.classes)
    chosen = survey.hashes[rows[: affordable(survey.lengths[rows], SPARE_TEXT)]]
    found: dict[int, Claim] = {}
    for page in counted_pages(ledger.scan_claims(chosen), ledger.ranks):
        found.update(zip(page.hashes.tolist(), page, strict=True))
    return [found[hash] for hash in chosen.tolist() if hash in found]
