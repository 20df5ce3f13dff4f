"""Finding every labeled id whose document an author wrote, wherever that is recorded."""

from collections.abc import Collection, Iterable, Iterator
from itertools import chain

from stream_nb.kafka.dead_letters import DeadLetter
from stream_nb.ledger.claim import Claim
from stream_nb.service.deployment import Deployment
from stream_nb.service.erased_records import Identifier
from stream_nb.service.late_labels.authors import possible_authors, scored_with_author
from stream_nb.service.late_labels.indexer import Indexer
from stream_nb.service.learning.stored_labels import read_slices
from stream_nb.service.upkeep.readable import copied_from_inputs
from stream_nb.store.audit import salvage
from stream_nb.store.build import Build
from stream_nb.store.page_index import PageIndex


def authored_ids(
    deployment: Deployment, builds: Collection[Build], kept: Collection[Build], authors: Collection[str]
) -> set[str]:
    """Return the ids on which a label names one of these authors, or names none while the scored document does.

    Kafka is searched as well as the ledgers, since it also holds labels that are unread, refused or evicted.
    The `kept` builds may be damaged.
    """
    named, unnamed = set[str](), set[str]()

    def note(pairs: Iterable[tuple[str, str | None]]) -> None:
        for id, author in pairs:
            if author is None:
                unnamed.add(id)
            elif author in authors:
                named.add(id)

    note(_in_kafka(deployment))
    scans = [PageIndex(build).scan_claims() for build in builds] + [salvage(build, None) for build in kept]
    for claims in chain(*scans):
        note(zip(claims.ids, claims.authors, strict=True))

    Indexer(deployment, {log.topic: log for log in deployment.logs("unlabeled")}).catch_up()
    scored = {
        id: versions
        for id, versions in scored_with_author(deployment, unnamed - named)
        if any(version.author in authors for version in versions)
    }
    labels: dict[str, list[Claim]] = {id: [] for id in scored}
    for build in builds:
        for histories in PageIndex(build).read_all(list(scored)):
            for id, history in histories.items():
                labels[id] += [claim for claim in history if claim.has_document]
    return named | {
        id
        for id, own in labels.items()
        if not own or any(not possible_authors(claim, scored[id]).isdisjoint(authors) for claim in own)
    }


def _in_kafka(deployment: Deployment) -> Iterator[tuple[str, str | None]]:
    """Yield the id and author of each readable label in `<name>.labeled`, the inputs and the dead letters."""
    cluster, identifier, logs = deployment.cluster, Identifier(deployment), deployment.logs("labeled")
    first = cluster.offsets(logs, "first")
    # An input's earlier records have a copy in `<name>.labeled`, which is below the `ends` taken after this.
    starts = first | {key: end for key, (_, end) in copied_from_inputs(deployment, first).items()}
    ends = cluster.offsets(logs, "end")
    pages = read_slices(deployment, [(key, starts[key], end) for key, end in ends.items()])
    letters = (record for _, record in cluster.latest(deployment.settings.topic("dead-letters"), None))
    for identity in chain(
        (identity for _, page in pages for identity in identifier.of_labels(page)),
        (
            identifier.of_dead_letter(letter, record.timestamp)
            for record in letters
            if (letter := DeadLetter.from_record(record)).topic in deployment.settings.topics_of("labeled")
        ),
    ):
        if len(identity.ids) == 1:
            yield identity.ids[0], identity.authors[0] if identity.authors else None
