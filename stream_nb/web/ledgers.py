"""Reads the claims on some ids from the models' ledgers, without loading any counts."""

from collections.abc import Mapping, Sequence

import msgspec
import numpy as np
from msgspec import Struct
from xxhash import xxh3_64_hexdigest

from stream_nb.documents import Content
from stream_nb.ledger.claim import Claim, Histories, counted, merge
from stream_nb.ledger.claim_batch import hash_ids
from stream_nb.ledger.exclusions import Removals
from stream_nb.messages.inputs import is_learnable, packed_vector
from stream_nb.service.deployment import Deployment
from stream_nb.store.build import Build
from stream_nb.store.page_index import PageIndex


class Decision(Struct):
    """The label that counts now."""

    label: str
    source: str | None
    timestamp: int
    fingerprint: str

    @classmethod
    def of(cls, claim: Claim | None) -> "Decision | None":
        return cls(claim.label, claim.source, claim.timestamp, fingerprint(claim)) if claim and claim.label else None


def fingerprint(document: Content) -> str:
    """Return a hash that tells the versions of a document apart: of its text, or else of its features or vector."""
    content = document.text or {name: value for name, value in (document.features or {}).items() if is_learnable(value)}
    return xxh3_64_hexdigest(msgspec.json.encode(content or packed_vector(document.vector) or {}, order="sorted"))


class LedgerView:
    """One model's claims, less those removed. During a rebuild, neither of its two builds has them all."""

    def __init__(self, indexes: Sequence[PageIndex], ranks: Mapping[str, int], removals: Removals) -> None:
        self._indexes, self.ranks, self.removals = indexes, ranks, removals
        self.builds = [index.build for index in indexes]  # the one that learns is last

    def stamps(self, ids: Sequence[str]) -> list[int]:
        """Return a number for each id that changes whenever its claims do, and is 0 if it never had any."""
        hashes = hash_ids(ids)
        return list(sum((index.locate(hashes)[0] for index in self._indexes), np.zeros(len(ids), np.int64)).tolist())

    def histories(self, ids: Sequence[str]) -> Histories:
        found: Histories = {}
        for index in self._indexes if ids else ():
            for page in index.read_all(list(dict.fromkeys(ids))):
                for id, history in page.items():
                    found[id] = merge(found.get(id, []) + [c for c in history if not self.removals.cover(id, c)])
        return found

    def decisions(self, ids: Sequence[str]) -> dict[str, Decision | None]:
        return {id: Decision.of(counted(history, self.ranks)) for id, history in self.histories(ids).items()}


class Ledgers:
    """Keeps each build's index of pages between requests."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment
        self._indexes: dict[str, dict[str, PageIndex]] = {}  # by model and build

    def view(self, model: str) -> LedgerView:
        """Return the model's ledger, with the removals that the control topic had when it was last read."""
        catalog, known = self._deployment.catalogs[model], self._indexes.get(model, {})
        head = catalog.head()
        self._indexes[model] = current = {
            id: known.get(id) or PageIndex(catalog.build(id)) for id in (head.live, head.next) if id
        }
        indexes = list(current.values())
        ranks = indexes[0].build.plan.recipe.ranks if indexes else self._deployment.settings.ranks
        return LedgerView(indexes, ranks, self._deployment.control.removals())

    def index_of(self, build: Build) -> PageIndex:
        known = (index for indexes in list(self._indexes.values()) for index in indexes.values())
        return next((index for index in known if index.build.keys == build.keys), None) or PageIndex(build)
