"""Copying from the ledgers the labels that an input deleted before they were copied, as before an upgrade."""

from collections.abc import Generator, Mapping

from stream_nb.ledger.claim_batch import OFFSET
from stream_nb.ledger.exclusions import NO_HORIZON
from stream_nb.partitions import PartitionKey
from stream_nb.service.deployment import Deployment
from stream_nb.service.learning.copies import COPY_HEADER
from stream_nb.service.learning.label_reader import claim_record
from stream_nb.store.build import Build
from stream_nb.store.page_index import PageIndex


def copy_deleted(deployment: Deployment, first: Mapping[str, int]) -> Generator[None, None, dict[str, int]]:
    """Publish what the ledgers hold from below these input partitions' first offsets, yielding after each page.

    Return the offset from which each partition now has copies. Do nothing unless the ledgers hold them all.
    """
    control, topic = deployment.control, deployment.settings.topic("labeled")
    began = {name: control.origins[name][1].offsets for name in deployment.catalogs if name in control.origins}
    starts = {key: min((offsets.get(key, 0) for offsets in began.values()), default=0) for key in first}
    deleted = {PartitionKey.parse(key): first[key] for key, start in starts.items() if start < first[key]}
    sources: dict[str, Build | None] = {}  # by label key
    for name, offsets in began.items():
        if any(offsets.get(key, 0) < offset for key, offset in first.items()):
            label_key = deployment.settings.learns(name)
            from_start = all(offsets.get(key, 0) == start for key, start in starts.items())
            sources[label_key] = sources.get(label_key) or (_whole(deployment, name, first) if from_start else None)
    builds = {label_key: build for label_key, build in sources.items() if build}
    if not builds or len(builds) < len(sources):
        return {}
    for label_key, build in builds.items():
        for claims in PageIndex(build).scan_claims():
            old = claims.where(claims.numbers[:, OFFSET] < max(deleted.values()))
            control.refresh()
            deployment.cluster.publish(
                claim_record(topic, id, claim, {label_key: claim.label}, COPY_HEADER)
                for id, claim in zip(old.ids, old, strict=True)
                if claim.offset < deleted.get(PartitionKey(claim.log, claim.partition), 0)
                and not control.removals().cover(id, claim)
            )
            yield
    return {str(key): starts[str(key)] for key in deleted}


def _whole(deployment: Deployment, model: str, first: Mapping[str, int]) -> Build | None:
    """Return the model's live build, if it has read up to these offsets and evicted nothing."""
    catalog = deployment.catalogs[model]
    if not (live := catalog.head().live):
        return None
    build = catalog.build(live)
    state, plan = build.state(), build.plan
    same_labels = plan.recipe.learns == deployment.settings.learns(model) and not plan.counts_only
    return build if same_labels and state.has_read(first) and state.fence.horizon == NO_HORIZON else None
