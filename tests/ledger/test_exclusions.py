import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_nb.ledger.claim import Claim
from stream_nb.ledger.claim_batch import Claims
from stream_nb.ledger.exclusions import Erasure, Removals, Rollback, pseudonym


@pytest.mark.parametrize(
    ("then", "erased", "now", "covered"),
    [("", "42", "post-", "post-42"), ("p", "p42", "post-", "post-42"), ("p", "p42", "", "42")],
)
def test_an_erasure_outlives_a_change_of_id_prefix(then, erased, now, covered):
    erasure = Erasure(5, {}, (pseudonym(erased),), id_prefixes={"posts": then} if then else {})
    removals = Removals([erasure], {"posts": now} if now else {})
    assert removals.cover(covered, Claim(1, "posts 1f0c9a2e", 0, 0, 1, None, "ham"))
    assert not removals.cover(covered, Claim(1, "comments 1f0c9a2e", 0, 0, 1, None, "ham"))
    assert not removals.cover(covered, Claim(9, "posts 1f0c9a2e", 0, 0, 9, None, "ham"))


def test_an_id_without_its_prefix_erases_nothing_of_that_input():
    prefixes = {"posts": "post-"}
    removals = Removals([Erasure(5, {}), Erasure(5, {}, (pseudonym("42"),), id_prefixes=prefixes)], prefixes)
    assert not removals.cover("post-42", Claim(1, "posts 1f0c9a2e", 0, 0, 1, None, "ham"))


@pytest.mark.parametrize(
    "removal", [Erasure(5, {"posts 1": [3]}, (pseudonym("42"),)), Rollback(5, {"posts 1": [3]}, "bot")]
)
def test_a_removal_goes_by_offset_so_after_a_truncation_it_reaches_what_it_names_in_the_lost_place(removal):
    """A record's time cannot tell the two cases apart: a producer's clock may run ahead."""
    later, removals = Claim(9, "posts 1", 0, 2, 9, "bot", "ham"), Removals([removal])
    assert removals.cover("42", later)
    assert not removals.cover("42", Claim(9, "posts 1", 0, 3, 9, "bot", "ham"))
    assert not removals.cover("43", Claim(9, "posts 1", 0, 2, 9, "ada", "ham"))


NAMES, TIMES = st.sampled_from("abc"), st.integers(0, 3)
HIDDEN, ENDS = st.lists(NAMES.map(pseudonym), max_size=1).map(tuple), st.sampled_from([{}, {"posts 1": [2]}])
REMOVALS = st.builds(Rollback, TIMES, ENDS, NAMES, st.none() | TIMES, st.none() | TIMES, HIDDEN) | st.builds(
    Erasure, TIMES, ENDS, HIDDEN, HIDDEN, st.sampled_from([{}, {"posts": "a"}])
)
CLAIMS = st.builds(
    Claim, TIMES, st.just("posts 1"), st.just(0), TIMES, TIMES, st.none() | NAMES, NAMES, author=st.none() | NAMES
)


@given(st.lists(REMOVALS, max_size=3), st.dictionaries(NAMES, CLAIMS, min_size=1))
def test_the_quick_mask_misses_no_claim_that_is_covered(made, claims):
    removals = Removals(made)
    mask = removals.may_cover(Claims.of(list(claims), list(claims.values())))
    assert all(may or not removals.cover(*pair) for may, pair in zip(mask, claims.items(), strict=True))
