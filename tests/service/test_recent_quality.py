import pytest

from stream_nb.service.recent_quality import QUIET_SECONDS, Recent, RecentQuality
from stream_nb.store.build import QualityTotals


def totals(good, bad=0):
    """A good label is predicted at a loss of 0.1, and a bad one missed at a loss of 3."""
    return QualityTotals(good + bad, good, 100_000 * good + 3_000_000 * bad)


@pytest.mark.parametrize("step", [100, 20_000])
def test_400_bad_labels_after_20000_fill_most_of_the_window(step):
    quality = RecentQuality([])
    for good in range(0, 20_001, step):
        before = quality.read(totals(good), 0)
    assert before == pytest.approx((1, 0.1, 0.1))
    assert quality.read(totals(20_000, 400), 1) == pytest.approx((0.2, 2.42, 0.1))
    assert quality.read(totals(20_500, 400), 2) == pytest.approx((1, 0.1, (460 + 1200) / 5000))


def test_too_few_labels_or_old_ones_give_no_figure():
    quality = RecentQuality([])
    assert quality.read(totals(0), 0) == quality.read(totals(499), 1) == Recent()
    assert quality.read(totals(999), 2) == (1, pytest.approx(0.1), None)
    assert quality.read(totals(999), 3 + QUIET_SECONDS) == Recent()


def test_a_new_worker_starts_from_the_history_and_follows_lost_commits():
    history = [(100, totals(9000)), (200, totals(9000, 500))]
    assert RecentQuality(history).read(totals(9000, 500), 201 + QUIET_SECONDS) == Recent()
    quality = RecentQuality(history)
    assert quality.read(totals(9000, 500), 300) == pytest.approx((0, 3, 0.1))
    assert quality.read(totals(9000), 301) == pytest.approx((1, 0.1, 0.1))
