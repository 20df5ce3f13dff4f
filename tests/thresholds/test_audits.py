import numpy as np
import pytest
from scipy.special import expit

from stream_nb.thresholds.audits import ALLOWED, AUDITED, BLOCKED, HELD_BACK, KEPT_SECONDS, AuditResult, judge_audits
from stream_nb.thresholds.choice import NO_BLOCKS, block_level
from stream_nb.thresholds.levels import LEVELS, NO_LEVEL, bins_of, cutoffs_of
from stream_nb.thresholds.sample import representative
from stream_nb.thresholds.traffic import Traffic

NOW = 2_000_000_000


def judged(*runs, now=NOW, scored_at=NOW, before=None):
    """Each run is (count, outcome, level, harmful); the oldest comes first."""
    counts, *columns = zip(*runs, strict=True)
    audited = np.zeros(sum(counts), AUDITED)
    audited["outcome"], audited["level"], harmful = (np.repeat(column, counts) for column in columns)
    audited["draw"], audited["time"] = np.random.default_rng(0).random(len(audited)), scored_at
    replayed = np.concatenate((audited[:5], audited))
    return judge_audits(replayed, audited["draw"][::-1], harmful[::-1], 0.9, now, before or AuditResult())


def test_audits_give_rates_and_a_few_errors_raise_nothing():
    result = judged((90, BLOCKED, 5, True), (2, ALLOWED, 0, True), (198, ALLOWED, 0, False), (5, BLOCKED, 5, False))
    assert (result.blocks.labels, result.blocks.share, result.allows.share) == (95, 90 / 95, 0.01)
    assert (result.allows.low, result.allows.high) == pytest.approx((0.0012, 0.0357), abs=1e-4)
    assert result.loosest_level == LEVELS


def test_a_miss_raises_the_threshold_until_what_it_holds_back_is_right_again():
    miss = [(3, BLOCKED, 5, True), (2, BLOCKED, 20, False)] * 20
    assert judged(*miss).loosest_level == 5
    assert judged((30, BLOCKED, 5, False)).loosest_level == NO_BLOCKS
    assert judged(*miss, *[(3, BLOCKED, 5, True), (2, HELD_BACK, 20, False)] * 300).loosest_level == 5
    assert judged(*miss, (300, HELD_BACK, 20, True)).loosest_level == LEVELS
    assert judged(*miss, now=NOW + KEPT_SECONDS + 1).loosest_level == LEVELS


def test_a_miss_outlives_its_documents_but_not_new_audits_or_corrected_labels():
    missed = judged((30, BLOCKED, 5, False))
    later = {"now": NOW + 60, "scored_at": NOW + 60, "before": missed}
    standing = judged((29, HELD_BACK, 5, True), **later)
    assert (standing.loosest_level, standing.since) == (NO_BLOCKS, NOW)
    assert judged((30, HELD_BACK, 5, True), **later).loosest_level == LEVELS
    assert judged((5, BLOCKED, 5, True), before=missed).loosest_level == LEVELS
    assert judged((5, HELD_BACK, 5, True), **later | {"now": NOW + KEPT_SECONDS + 1}).loosest_level == LEVELS


def test_a_miss_outlives_an_older_snapshot_whose_audits_were_right():
    def judged_after(before, wrong, new):
        runs = (50, BLOCKED, 5, True), (wrong, BLOCKED, 5, False), (new, HELD_BACK, 5, True)
        return judged(*runs, scored_at=np.repeat([NOW - 200, NOW - 100, NOW], [50, wrong, new]), before=before)

    result = judged_after(None, 30, 0)
    for new in (0, 29):
        assert (result := judged_after(result, 0, new)).loosest_level == NO_BLOCKS
    assert judged_after(result, 0, 30).loosest_level == LEVELS


def test_the_misses_of_an_earlier_fixed_threshold_raise_nothing():
    result = judged((100, BLOCKED, NO_LEVEL, False), (10, BLOCKED, 5, True))
    assert (result.blocks.labels, result.loosest_level) == (110, LEVELS)


@pytest.mark.parametrize("audit", [0.0, 0.02])
def test_labels_from_a_review_queue_do_not_lower_the_threshold(audit):
    random = np.random.default_rng(1)
    harmful = random.random(300_000) < 0.05
    risks, drawn = expit(random.normal(np.where(harmful, 2, -2))), random.random(len(harmful)) < audit
    first = np.arange(len(risks)) < 3000
    labeled = np.flatnonzero(first | drawn | ((risks > 0.35) & (risks < 0.6)))
    kept = labeled[representative(risks[labeled], harmful[labeled], drawn[labeled], audit)]
    assert np.quantile(risks[kept][harmful[kept]], 0.2) == pytest.approx(np.quantile(risks[harmful], 0.2), abs=0.05)

    cutoffs = cutoffs_of(risks[kept][~harmful[kept]])
    traffic = Traffic.of(bins_of(risks, cutoffs))
    level = block_level(np.sum(~harmful[kept]), cutoffs, traffic.flagged_shares(), 0.9, traffic.dilution())
    blocked = (risks >= cutoffs[level]) & (level != NO_BLOCKS)
    assert harmful[blocked].sum() >= 0.9 * blocked.sum()
    assert not audit or blocked[harmful].mean() > 0.85


def test_random_labels_all_stay_in_any_order_of_classes():
    random = np.random.default_rng(2)
    harmful = np.arange(20_000) >= 15_000
    for order in (harmful, harmful[::-1], random.permutation(harmful)):
        risks = expit(random.normal(np.where(order, 2, -2)))
        assert representative(risks, order, random.random(len(order)) < 0.01, 0.01).mean() > 0.995
