"""Which document a late label means. A late label has an id, but no document."""

from collections.abc import Iterable, Sequence

from stream_nb.ledger.claim import Claim, recency


def document_for(label: Claim, labeled: Sequence[Claim], scored: Sequence[Claim] = ()) -> Claim | None:
    """Return the version of the document as it was at the label's `time`, or None if no version is known.

    `labeled` are the claims on its id, and `scored` the unlabeled documents with that id.
    """
    # Prefer what was scored to the text that another source sent, since that source may yet be rolled back.
    trusted = [claim for claim in labeled if claim.has_document and (not scored or claim.source == label.source)]
    versions = [*trusted, *scored]
    return version_at(label.time, versions) if versions else None


def clashing_logs(versions: Iterable[Claim]) -> list[str]:
    """Return the topics that these versions came from, if they are different documents under one id."""
    by_log: dict[str, set[tuple[str | None, str, bytes | None]]] = {}
    for version in versions:
        by_log.setdefault(version.log, set()).add((version.text, repr(version.features), version.vector))
    # Topics that share a version carry the same document.
    return sorted(by_log) if len(by_log) > 1 and not set.intersection(*by_log.values()) else []


def version_at(time: int, versions: Sequence[Claim]) -> Claim:
    """Return the last version of a document up to `time`, or else the first one after it."""
    ordered = sorted(versions, key=recency)
    return next((version for version in reversed(ordered) if version.time <= time), ordered[0])
