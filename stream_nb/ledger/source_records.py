"""What is reported of each source of labels."""

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime, timedelta

from msgspec import Struct

from stream_nb.arrays import is_none
from stream_nb.documents import class_key
from stream_nb.ledger.claim import Claim, counted
from stream_nb.ledger.claim_batch import TIMESTAMP, Claims
from stream_nb.ledger.scans import split_rivals, with_winners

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
    pages: Iterable[Claims], ranks: Mapping[str, int], records: dict[str, SourceRecord]
) -> Iterator[Claims]:
    """Yield the claims that count in each page, and meanwhile add all its labels to `records`."""
    for page in pages:
        _add_labels(page.where(~is_none(page.labels)), records)
        plain, histories = split_rivals(page)
        for history in histories.values():
            winner = counted(history, ranks)
            for claim in history:
                if claim.label is not None and claim is not winner and not claim.waits:
                    records[claim.source or UNNAMED].overruled += _is_overruled(claim, history, winner)
        winners = with_winners(plain, histories, ranks)
        for source, count in Counter(winners.sources).items():
            records[source or UNNAMED].counted += count
        yield winners


def _add_labels(labels: Claims, records: dict[str, SourceRecord]) -> None:
    by_time = labels.numbers[:, TIMESTAMP].argsort()
    sources, times = [labels.sources[row] for row in by_time.tolist()], labels.numbers[by_time, TIMESTAMP].tolist()
    latest, earliest = dict(zip(sources, times, strict=True)), dict(zip(sources[::-1], times[::-1], strict=True))
    for (source, label), count in Counter(zip(labels.sources, labels.labels, strict=True)).items():
        if (record := records.get(source or UNNAMED)) is None:
            record = records[source or UNNAMED] = SourceRecord(first=earliest[source])
        record.labels += count
        record.classes[label or ""] = record.classes.get(label or "", 0) + count
        record.first, record.last = min(record.first, earliest[source]), max(record.last, latest[source])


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
