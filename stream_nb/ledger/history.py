"""An id's claims as users see them: which one counts, and why each of the others does not."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from msgspec import Struct

from stream_nb.documents import unpack_vector
from stream_nb.ledger.claim import Claim, counted, merge, rank_of

State = Literal["counts", "overruled", "withdrawal", "waiting", "unread"]


class ClaimRecord(Struct):
    label: str | None
    source: str | None
    rank: int
    time: int
    timestamp: int
    counts: bool
    state: State  # "waiting" for its document; "unread" while it is only in Kafka
    text: str | None
    features: dict[str, Any] | None
    author: str | None
    vector: list[int] | None  # as it is stored: scaled so that the largest is ±127


def describe_history(history: list[Claim], ranks: Mapping[str, int], unread: Sequence[Claim] = ()) -> list[ClaimRecord]:
    """Return the claims that a ledger holds on an id, and those that it has yet to read, oldest first."""
    winner, learned, records = counted(history, ranks), {claim.position for claim in history}, []
    for claim in merge([*history, *(claim for claim in unread if claim.position not in learned)]):
        state: State = "overruled"
        if claim.position not in learned:
            state = "unread"
        elif claim is winner:
            state = "counts"
        elif claim.waits:
            state = "waiting"
        elif claim.label is None:
            state = "withdrawal"
        origin = claim.source, rank_of(claim.source, ranks), claim.time, claim.timestamp
        document = claim.text, claim.features, claim.author, unpack_vector(claim.vector)
        records.append(ClaimRecord(claim.label, *origin, state == "counts", state, *document))
    return records
