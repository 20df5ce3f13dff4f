from hypothesis import given
from hypothesis import strategies as st

from stream_nb.ledger.claim import Claim, counted
from stream_nb.ledger.claim_batch import Claims
from stream_nb.ledger.scans import counted_pages

RANKS = {"staff": 1}
CLAIMS = st.builds(
    Claim,
    *(st.just(value) for value in (0, "log", 0, 0, 0)),
    source=st.sampled_from([None, "staff"]),
    label=st.sampled_from([None, "a", "b"]),
    text=st.sampled_from([None, "", "text"]),
    features=st.sampled_from([None, {}, {"n": 1}]),
)


@given(st.dictionaries(st.text("abc", min_size=1), st.lists(CLAIMS, min_size=1, max_size=3)))
def test_columns_give_the_claims_that_count(histories):
    (page,) = counted_pages([Claims.of_histories(histories)], RANKS)
    expected = {id: [claim] for id, history in histories.items() if (claim := counted(history, RANKS))}
    assert page.by_id() == expected
