"""From a slice of labeled records to what one model commits for it."""

import time
from collections.abc import Mapping, Sequence

import numpy as np

from stream_nb.errors import Unavailable
from stream_nb.features.batch import Batch
from stream_nb.kafka.dead_letters import send_dead_letters
from stream_nb.ledger.claim_batch import NO_CLAIMS, TIME
from stream_nb.ledger.embeddings import with_embeddings
from stream_nb.ledger.exclusions import Exclusions
from stream_nb.ledger.revision import Revision
from stream_nb.ledger.upkeep import window_start
from stream_nb.logs import warn_now_and_then
from stream_nb.messages.inputs import Labeled
from stream_nb.messages.labeling import Labeling
from stream_nb.model.model import Model
from stream_nb.model.quality import Quality
from stream_nb.service import metrics
from stream_nb.service.deployment import Deployment
from stream_nb.service.learning.committed_offsets import CommittedOffsets
from stream_nb.service.learning.label_reader import LabelReader
from stream_nb.service.learning.refusals import Candidates, refusals
from stream_nb.service.learning.slice_sizes import Oversized
from stream_nb.service.learning.slices import Place, Slice
from stream_nb.service.upkeep import builds
from stream_nb.store.build import Build
from stream_nb.store.page_index import NOTHING_READ
from stream_nb.store.replica import Replica
from stream_nb.store.state import QualityTotals, State
from stream_nb.store.transaction import Transaction

TESTED_BYTES = 250_000  # a larger slice, which only a backlog gives, is tested on a sample
SAMPLED = 31  # test at least one label in this many; odd, so that alternating classes are both sampled
OVERDRAFT = 1.25  # past this multiple of a budget, learning waits for eviction


class Preparation:
    """Fills a model's transaction from a slice. Decoded records are shared between models until `forget`."""

    def __init__(self, deployment: Deployment, replicas: Mapping[str, Replica], committed: CommittedOffsets) -> None:
        self._deployment, self._replicas, self._committed = deployment, replicas, committed
        self._reader = LabelReader(deployment)
        self.forget()

    def forget(self) -> None:
        self._read: tuple[Slice, Slice, Labeling] | None = None
        self._shared: Revision | None = None
        self._reported: set[Place] = set()

    def wait_for_eviction(self, name: str, build: Build) -> None:
        """Wait while the model is far over a budget. Raise `Unavailable` if that lasts."""
        if build.plan.counts_only:
            return
        for _ in range(200):
            model = self._replicas[name].follower(build).model
            if max(build.state().labels / model.spec.max_labels, model.features / model.spec.max_features) <= OVERDRAFT:
                return
            time.sleep(0.02)
        raise Unavailable(f"model {name} is over its budget; learning waits until old labels have been evicted")

    def fill(self, transaction: Transaction, name: str, build: Build, state: State, unread: Slice) -> None:
        follower, recipe = self._replicas[name].follower(build), build.plan.recipe
        model, present = follower.model, unread.where(unread.has_value)
        if self._read is None or self._read[0] is not unread:  # else another model has read them
            self._read, self._shared = (unread, *self._reader.read(present)), None
        _, part, labeling = self._read
        rows, claims = labeling.claims(recipe.learns)
        if build.plan.counts_only:
            rows, claims = rows[:0], NO_CLAIMS
        reading = follower.pages.read(claims.ids, claims.hashes, to_write=True) if len(claims) else NOTHING_READ
        if len(reading.hashes) < len(claims):
            raise Oversized(rows.item(len(reading.hashes)))
        refused = refusals(
            self._deployment, name, model, recipe, self._committed, reading, Candidates(claims, rows, part)
        )
        dead = labeling.errors | {rows.item(index): reason for index, reason in refused.items()}
        abandoned = {claims[index].position for index in refused}
        if refused:
            claims = claims.where(~np.isin(np.arange(len(claims)), list(refused)))

        horizon = max(state.fence.horizon, window_start(model.spec.window))
        exclusions = Exclusions(horizon, self._deployment.control.removals(state.fence.control), abandoned)
        revision = Revision(reading.histories, with_embeddings(claims, model.spec), recipe.ranks, exclusions)
        self._share_batch(revision)
        stride = min(SAMPLED, revision.unseen // SAMPLED | 1) if part.value_bytes.sum() > TESTED_BYTES else 1
        transaction.quality = _tested(model, revision, stride)
        transaction.revise(follower.pages, reading, revision, model.spec)

        self._report(part, dead)
        if ignored := sum(map(exclusions.too_old, claims.where(claims.numbers[:, TIME] <= horizon[0]))):
            warn_now_and_then(f"old {name}", f"model {name}: ignored {ignored} claims, as older than it keeps")
        transaction.tallies |= {
            "ignored": ignored,
            "dead_letters": len(dead),
            "tombstones": unread.size - present.size,
            "skipped": present.size - part.size,
            "unused": self._unused(labeling, np.delete(np.arange(part.size), rows).tolist()),
        }

    def _share_batch(self, revision: Revision) -> None:
        """Reuse the previous model's batch if it has the same documents, so that they are tokenised once."""
        shared, added = self._shared, revision.added
        if revision.histories:
            return
        if (
            shared is not None
            and (shared.added.ids, shared.added.embeddings) == (added.ids, added.embeddings)
            and np.array_equal(shared.added.numbers, added.numbers)
        ):
            revision.batch = shared.batch
        self._shared = revision

    def _report(self, part: Slice, dead: Mapping[int, str]) -> None:
        """Send the rows' dead letters. This comes before the commit that moves past them, so that none is lost."""
        places = {row: part.place(row) for row in sorted(dead)}
        new = [
            row
            for row, place in places.items()
            if not self._committed.replayed(part, row) and place not in self._reported
        ]
        topic = self._deployment.settings.topic("dead-letters")
        names = self._deployment.decoders("labeled", Labeled)[part.log.topic].header_names
        send_dead_letters(self._deployment.cluster, topic, [part.dead_letter(row, dead[row], names) for row in new])
        self._reported.update(places.values())
        metrics.dead_letters.labels("labeled").inc(len(new))

    def _unused(self, labeling: Labeling, rows: Sequence[int]) -> int:
        if not rows:
            return 0
        plans = [builds.learning_build(self._deployment, name).plan for name in self._deployment.catalogs]
        learned = {plan.recipe.learns for plan in plans if not plan.counts_only}
        unused = sum(row not in labeling.errors and learned.isdisjoint(labeling.label_keys(row)) for row in rows)
        if unused:
            warn_now_and_then("unused", f"no model learns {unused} labeled messages; they learn only {sorted(learned)}")
        return unused


def _tested(model: Model, revision: Revision, stride: int) -> dict[str, int]:
    """Return the `QualityTotals` of the new documents, estimated by scoring every `stride`-th before it is learned."""
    rows, batch = slice(stride - 1, revision.unseen, stride), revision.batch
    if not (truths := revision.classes[rows]):
        return {}
    batch = batch if stride == 1 else Batch(batch.documents[rows])
    model.embed_ahead(batch)
    with model.lock:
        scores = model.score(batch)
    tested = Quality.of(scores.classes, scores.probabilities[: len(truths)], truths)
    if not tested.documents:
        return {}
    scale = revision.unseen / tested.documents
    return QualityTotals(revision.unseen, round(scale * tested.correct), round(scale * tested.loss))._asdict()
