"""Whether Kafka can still supply a model's labels: from their own records, or from the copies in `<name>.labeled`."""

from collections.abc import Collection, Iterable, Mapping

from stream_nb.errors import HistoryLost
from stream_nb.kafka.client import partition_of
from stream_nb.kafka.control import Span
from stream_nb.partitions import PartitionKey, topic_of
from stream_nb.service.deployment import Deployment
from stream_nb.store.state import Progress

WAY_ON = "`stream-nb import` a recent export, or run `stream-nb rebuild --skip-missing` to go on without them"


def history_lost(model: str, cause: str) -> HistoryLost:
    return HistoryLost(f"model {model} needs labels that Kafka no longer has: {cause}. {WAY_ON}")


def require_same_topics(model: str, read: Iterable[str], present: Collection[str]) -> None:
    """Raise `HistoryLost` if a partition key that was read is gone, while a topic of its name is present."""
    topics = set(map(topic_of, present))
    for key in read:
        if key not in present and topic_of(key) in topics:
            raise history_lost(model, f"{topic_of(key)} was deleted and made again")


def is_whole(offset: int, first: int, copied: Span | None) -> bool:
    """Return whether every record from `offset` on is still in a partition that starts at `first`, or has a copy."""
    return offset >= first or (copied is not None and copied[0] <= offset and first <= copied[1])


def copied_from_inputs(deployment: Deployment, first: Mapping[str, int]) -> dict[str, Span]:
    """Return the offsets of each input partition that have copies. `first` has the labeled topics' first offsets."""
    control = deployment.control
    control.refresh()
    recorded = control.input_copies
    if recorded is None or not all(
        key in first and is_whole(offset, first[key], control.purged.get(key)) for key, offset in recorded.into.items()
    ):
        return {}  # `<name>.labeled` has lost records, which may have been those copies
    committed = deployment.cluster.committed(deployment.group("copy"))
    latest = {key: committed[partition_of(key)].offset for key in first if partition_of(key) in committed}
    return {key: (start, max(end, latest.get(key, 0))) for key, (start, end) in recorded.copied.items()}


def moves_past_deleted(
    deployment: Deployment,
    model: str,
    progress: Mapping[str, Progress],
    among: Collection[str],
    skip_missing: bool = False,
) -> dict[str, Progress]:
    """Return the changes to `progress` that let a build read copies in place of the records that Kafka has deleted.

    Only the partitions `among` are checked. Raise `HistoryLost` if a deleted record has no copy, unless
    told to `skip_missing`.
    """
    cluster, logs = deployment.cluster, deployment.logs("labeled")
    first, written = cluster.offsets(logs, "first"), cluster.offsets(logs, "written")
    require_same_topics(model, among, first)
    topics, deleted = {log.topic for log in logs}, []
    for key in among:
        at, topic, partition = progress[key], topic_of(key), PartitionKey.parse(key).partition
        if topic not in topics:
            continue  # an input that is no longer read
        if at.offset > written[key]:
            raise history_lost(model, f"{topic} partition {partition} ends at {written[key]}, before {at.offset}")
        if at.offset < first[key]:
            deleted.append(key)
    if not deleted:
        return {}

    copied = copied_from_inputs(deployment, first) | deployment.control.purged
    for key in deleted:
        if not skip_missing and not is_whole(offset := progress[key].offset, first[key], copied.get(key)):
            where = f"{topic_of(key)} partition {PartitionKey.parse(key).partition}"
            raise history_lost(model, f"{where} was trimmed to {first[key]}, past {offset}")
    own = logs[0]
    if any(topic_of(key) != own.topic for key in deleted):
        deleted += own.keys  # the build passed over these copies while it still expected to read the input itself
    ends = cluster.offsets(logs, "end")  # taken last, so that every copy is below them
    return {key: progress.get(key, Progress(0)).moved_to(first[key], ends[key]) for key in deleted}


def starting_progress(
    deployment: Deployment, model: str, offsets: Mapping[str, int], skip_missing: bool = False
) -> dict[str, Progress]:
    """Return the progress of a build that needs every label from these offsets on, or raise `HistoryLost`."""
    progress = {key: Progress.starting_at(offset) for key, offset in offsets.items()}
    return progress | moves_past_deleted(deployment, model, progress, offsets, skip_missing)


def ends_to_reach(deployment: Deployment, progress: Mapping[str, Progress]) -> dict[str, int]:
    """Return the labeled partitions' end offsets, without the empty ones that have no `progress`.

    A learner stores a partition's offset only once it has read something there, so it would never reach those.
    """
    cluster, logs = deployment.cluster, deployment.logs("labeled")
    ends = cluster.offsets(logs, "end")
    if not any(end and key not in progress for key, end in ends.items()):
        return ends
    first = cluster.offsets(logs, "first")
    return {key: end for key, end in ends.items() if key in progress or end > first[key]}


def uncopied_records(deployment: Deployment) -> int:
    """Return how many records of the labeled inputs have yet to be copied."""
    if not (topics := deployment.settings.topics_of("labeled")[1:]):
        return 0
    cluster = deployment.cluster
    logs = cluster.logs(topics)
    first, ends = cluster.offsets(logs, "first"), cluster.offsets(logs, "end")
    copied = {partition: at.offset for partition, at in cluster.committed(deployment.group("copy")).items()}
    return sum(max(0, end - max(first[key], copied.get(partition_of(key), 0))) for key, end in ends.items())
