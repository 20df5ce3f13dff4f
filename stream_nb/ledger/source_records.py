"""What is reported of each source of labels."""

import shlex
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta

from msgspec import Struct

from stream_nb.documents import class_key
from stream_nb.ledger.claim import Claim, Histories, counted

UNNAMED = ""  # stands for the source of the labels that name none
RECENT = 100  # labels


class SourceRecord(Struct):
    labels: int = 0  # that the ledger holds, whether they count or not
    counted: int = 0
    overruled: int = 0  # by another source, which gave another class or withdrew the label
    classes: dict[str, int] = {}  # of `labels`
    first: int = 0  # record timestamps, which `rollback` goes by
    last: int = 0
    judged: int = 0  # counted labels that a model without this source could score
    disagreement: float | None = None  # the share of those for which it predicts another class
    recent_disagreement: float | None = None  # among the latest RECENT of them
    flagged: bool = False
    since: int | None = None  # if flagged, the timestamp from which its labels stand out
    rollback: str | None = None  # if flagged, the command that previews taking those labels back


class SourceCheck(Struct):
    """The outcome of a worker's latest look at the sources, and the state of the ledger then."""

    flagged: list[str]
    time: int
    paged: int  # the last commit that had changed the ledger
    removed: int


def count_claims(
    pages: Iterator[Histories], ranks: Mapping[str, int], records: dict[str, SourceRecord]
) -> Iterator[Histories]:
    """Yield the pages, and meanwhile add their labels to `records`."""
    for page in pages:
        for history in page.values():
            winner = counted(history, ranks)
            for claim in history:
                if claim.label is None:
                    continue
                if (record := records.get(claim.source or UNNAMED)) is None:
                    record = records[claim.source or UNNAMED] = SourceRecord(first=claim.timestamp)
                record.labels += 1
                record.classes[claim.label] = record.classes.get(claim.label, 0) + 1
                record.first, record.last = min(record.first, claim.timestamp), max(record.last, claim.timestamp)
                if claim is winner:
                    record.counted += 1
                elif not claim.waits:
                    record.overruled += _is_overruled(claim, history, winner)
        yield page


def _is_overruled(claim: Claim, history: list[Claim], winner: Claim | None) -> bool:
    if claim is not next(own for own in reversed(history) if own.source == claim.source and not own.waits):
        return False  # the source changed its own mind
    return winner is None or class_key(winner.label or "") != class_key(claim.label or "")


def rollback_command(source: str, since: int) -> str:
    """Return the shell command that previews a rollback.

    >>> print(rollback_command("bot; rm x", 1_800_000_000_250))
    stream-nb rollback --source 'bot; rm x' --since 2027-01-15T08:00:00.250Z
    """
    # Control characters would drive the terminal, so they are written as escapes that bash and zsh read.
    escaped = "".join(chr(byte) if chr(byte).isalnum() and byte < 128 else f"\\x{byte:02x}" for byte in source.encode())
    word = shlex.quote(source) if source.isprintable() else f"$'{escaped}'"
    moment = datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=since)
    return f"stream-nb rollback --source {word} --since {moment.isoformat(timespec='milliseconds')[:-6]}Z"
