import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from scipy.stats import beta

from stream_nb.spec import ModelSpec
from stream_nb.thresholds.bounds import most_events
from stream_nb.thresholds.choice import block_level, outlook
from stream_nb.thresholds.levels import FALSE_ALARMS, LEVELS, bins_of, cutoffs_of, review_cutoff
from stream_nb.thresholds.traffic import REMEMBERED, Traffic

seeded = settings(derandomize=True, deadline=None)


def risks(random, count, harmful):
    return expit(random.normal(np.where(harmful, 2, -2), 1, count))


@seeded
@given(st.integers(0, 10**6), st.floats(1e-6, 0.5))
def test_most_events_is_where_the_exact_bound_passes_the_rate(trials, rate):
    events = int(most_events(trials, rate, 0.01))
    assert events < 0 or beta.ppf(0.99, events + 1, trials - events) <= rate * (1 + 1e-6)
    assert events + 1 == trials or beta.ppf(0.99, events + 2, trials - events - 1) >= rate * (1 - 1e-6)


@seeded
@given(st.lists(st.sampled_from([0.0, 0.3, 1.0]) | st.floats(0, 1), max_size=300))
def test_cutoffs_fall_and_flag_at_most_their_level_of_the_labels_even_with_ties(harmless):
    cutoffs = cutoffs_of(np.array(harmless))
    assert (np.diff(cutoffs) <= 0).all()
    flagged = Traffic.of(bins_of(np.array(harmless), cutoffs)).spans[0, :LEVELS].cumsum()
    assert (flagged <= FALSE_ALARMS * len(harmless)).all()


@seeded
@given(st.lists(st.integers(1, 40_000), min_size=1, max_size=60))
def test_traffic_keeps_recent_documents_in_few_spans(sizes):
    traffic = Traffic()
    for size in sizes:
        traffic = Traffic.decode(traffic.then(Traffic.of(np.zeros(size, int))).encode())
    assert min(sum(sizes), REMEMBERED) <= traffic.documents <= sum(sizes)
    assert len(traffic.spans) < 70


def test_a_share_falls_at_once_after_a_wave_and_rises_slowly_in_one():
    def share_after(traffic, documents, one_in):
        for _ in range(documents // 100):
            traffic = traffic.then(Traffic.of(np.where(np.arange(100) % one_in, LEVELS, 0)))
        return traffic, traffic.flagged_shares()[0]

    lull, share = share_after(Traffic(), 20_000, 100)
    assert 0.008 < share < 0.01
    assert share_after(lull, 500, 2)[1] < 0.1
    assert share_after(lull, 1500, 2)[1] > 0.45  # so each worker sees a wave in its own part of a backlog
    wave, share = share_after(lull, 5000, 2)
    assert 0.45 < share < 0.5
    assert share_after(wave, 600, 100)[1] < 0.01


@pytest.mark.parametrize("prevalence", [0.4, 0.05])
def test_the_threshold_has_the_precision_on_new_documents(prevalence):
    random = np.random.default_rng(0)
    harmful = random.random(200_000) < prevalence
    traffic = risks(random, len(harmful), harmful)
    for _ in range(20):
        labels = risks(random, 3000, False), risks(random, 500, True)
        cutoffs = cutoffs_of(labels[0])
        shares = [np.mean(own[:, None] >= cutoffs[:LEVELS], axis=0) for own in labels]
        blocked = traffic >= cutoffs[block_level(3000, cutoffs, np.dot([1 - prevalence, prevalence], shares), 0.9)]
        # The outlook allows for the service knowing those shares only from a sample of traffic.
        assert harmful[traffic >= outlook(*labels, prevalence, 0.9).threshold].mean() >= 0.9
        assert harmful[blocked].mean() >= 0.9
        assert blocked[harmful].mean() > 0.7


def test_the_threshold_keeps_a_margin_only_where_that_costs_few_blocks():
    harmless = np.linspace(0, 0.9, 2000)

    def false_alarms(doubtful):
        """Return the harmless labels blocked, if so many of 1,000 harmful ones are just under the riskiest of them."""
        harmful = np.where(np.arange(1000) < doubtful, 0.8999, 1.0)
        return np.sum(harmless >= outlook(harmless, harmful, 0.05, 0.9).threshold)

    assert (false_alarms(25), false_alarms(150)) == (0, 1)


def test_it_says_how_many_labels_it_lacks_and_about_so_many_do():
    random = np.random.default_rng(0)
    harmful = risks(random, 500, True)
    short = outlook(risks(random, 1000, False), harmful, 0.01, 0.9)
    assert short.threshold is None
    assert outlook(risks(random, 1000 + 2 * short.more_harmless, False), harmful, 0.01, 0.9).threshold
    assert outlook(risks(random, 1000 + short.more_harmless // 2, False), harmful, 0.01, 0.9).threshold is None
    assert outlook(risks(random, 1000, False), risks(random, 500, False), 0.01, 0.9).more_harmless is None


def test_the_review_cutoff_needs_enough_labels_and_errs_low():
    assert review_cutoff(np.linspace(0, 1, 58), 0.95) is None
    assert 0.03 < review_cutoff(np.linspace(0, 1, 1000), 0.95) < 0.05


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"policy": {"block_precision": 0.9}}, "need `harmless`"),
        ({"harmless": "ham", "policy": {"block_precision": 1}}, "< 1"),
        ({"harmless": "ham", "policy": {"block_precision": 0.9, "block": {"spam": 0.9}}}, "in place of `block`"),
        ({"harmless": "ham", "policy": {"block": {"Ham": 0.9}}}, "blocks 'ham'"),
        ({"harmless": "hma", "classes": ["ham", "spam"]}, "not in `classes`"),
        ({"harmless": ["ham", "spam"], "classes": ["ham", "spam"]}, "every one"),
        ({"harmless": " "}, "empty"),
    ],
)
def test_settings_that_cannot_work_are_refused(fields, error):
    with pytest.raises(msgspec.ValidationError, match=error):
        msgspec.convert(fields, ModelSpec)
