"""Which document a late label means. A late label has an id, but neither text nor features."""

from collections.abc import Sequence

from stream_nb.ledger.claim import Claim, recency


def document_for(label: Claim, labeled: Sequence[Claim], scored: Sequence[Claim] = ()) -> Claim | None:
    """Return the version of the document that `label` means, or None if no version is known.

    `labeled` are the claims on its id, and `scored` the unlabeled documents with that id.
    """
    # Prefer what was scored to the text that another source sent, since that source may yet be rolled back.
    trusted = [claim for claim in labeled if claim.has_document and (not scored or claim.source == label.source)]
    versions = [*trusted, *scored]
    return version_at(label.timestamp, versions) if versions else None


def version_at(time: int, versions: Sequence[Claim]) -> Claim:
    """Return the last version of a document up to `time`, or else the first one after it."""
    ordered = sorted(versions, key=recency)
    return next((version for version in reversed(ordered) if version.time <= time), ordered[0])
