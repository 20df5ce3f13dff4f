import time

import pytest
import redis

from stream_nb.service.recent_quality import QUIET_SECONDS, Recent, recent_quality
from stream_nb.spec import ModelSpec
from stream_nb.store.build import QualityTotals
from stream_nb.store.transaction import Transaction
from tests.store.builds import staging
from tests.store.damages import damages_of


@pytest.fixture
def build(database):
    with staging(database, ModelSpec()) as build:
        commit(build, 1)
        yield build


def commit(build, good=0, bad=0):
    """A good label is predicted at a loss of 0.1, and a bad one missed at a loss of 3."""
    transaction = Transaction(build, build.state())
    transaction.quality = QualityTotals(good + bad, good, 100_000 * good + 3_000_000 * bad)._asdict()
    assert transaction.commit()


def figures(build, seconds_later=0):
    return recent_quality(build.recent_history(), time.time() + seconds_later)


@pytest.mark.parametrize("step", [25, 400])
def test_400_bad_labels_fill_most_of_the_window_however_they_are_committed_and_whenever_it_is_read(build, step):
    commit(build, 14_000)
    for _ in range(6000 // step):
        commit(build, step)
    for _ in range(400 // step):
        commit(build, bad=step)
    assert figures(build) == pytest.approx((0.2, 2.42, 0.1))
    commit(build, 500)
    assert figures(build) == pytest.approx((1, 0.1, (460 + 1200) / 5000))


def test_single_labels_do_not_push_the_earlier_ones_out(build):
    commit(build, 5000)
    for _ in range(500):
        commit(build, bad=1)
    assert figures(build) == pytest.approx((0, 3, 0.1))


def test_too_few_labels_or_old_ones_give_no_figure(build):
    commit(build, 499)
    assert figures(build) == Recent()
    commit(build, 500)
    assert figures(build) == (1, pytest.approx(0.1), None)
    assert figures(build, QUIET_SECONDS + 1) == Recent()


@pytest.mark.parametrize("damage", ["deleted", "of the wrong type", "nonsense"])
def test_damaged_totals_stop_no_commit_and_are_begun_again(build, servers, damage):
    with redis.Redis.from_url(servers.redis_url) as client:
        damages_of(client, build.recent_key)[damage](client, build.recent_key)
    commit(build, 600)
    assert figures(build) == Recent()
    for _ in range(3):
        commit(build, bad=500)
    assert figures(build) == pytest.approx((0, 3, 3))
