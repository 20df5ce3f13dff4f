"""What all processes share for one model's thresholds. It can be gathered again, so damaged keys are deleted."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from stream_nb.documents import text_hash
from stream_nb.spec import ModelSpec
from stream_nb.store.catalog import Catalog
from stream_nb.store.connection import WrongType
from stream_nb.thresholds.audits import AUDITED, KEPT_SECONDS, MOST_AUDITED, Audited, AuditResult
from stream_nb.thresholds.in_force import Grounds
from stream_nb.thresholds.traffic import Traffic

if TYPE_CHECKING:  # `status` reads this state, and must not load numba
    from stream_nb.messages.gate import Gate

TRAFFIC_SECONDS = 86_400  # after so long without a document, the last ones say nothing about the next
_ROTATED_BYTES = MOST_AUDITED * AUDITED.itemsize


class PolicyState:
    def __init__(self, catalog: Catalog, spec: ModelSpec) -> None:
        self._database, prefix = catalog.database, f"{catalog.prefix}:policy"
        self._audited, self._older = f"{prefix}:audited", f"{prefix}:audited-before"
        meaning = f"{text_hash(repr(spec.harmless_keys)):x}"  # other harmless classes give other risks
        self._traffic, self._findings = f"{prefix}:traffic:{meaning}", f"{prefix}:findings:{meaning}"

    def add_traffic(self, newest: Traffic) -> Traffic:
        """Return the traffic of all processes, after adding `newest` to it."""
        with self._deleted_if_damaged(self._traffic):
            while True:
                revision, stored = self._database.call("HMGET", self._traffic, "revision", "spans")
                traffic = Traffic.decode(stored or b"").then(newest)
                if not newest.documents:
                    return traffic
                fields = "revision", secrets.token_hex(8), "spans", traffic.encode()
                if self._database.run("swap", [self._traffic], [1, "revision", revision or "", *fields]):
                    self._database.call("EXPIRE", self._traffic, TRAFFIC_SECONDS)
                    return traffic
        return newest

    def traffic(self) -> Traffic:
        return self.add_traffic(Traffic())

    def add_audited(self, records: bytes) -> None:
        with self._deleted_if_damaged(self._audited):
            size, _ = self._database.together(
                ("APPEND", self._audited, records), ("EXPIRE", self._audited, KEPT_SECONDS)
            )
            if size // _ROTATED_BYTES > (size - len(records)) // _ROTATED_BYTES:  # true for only one of the writers
                self._database.call("RENAME", self._audited, self._older)

    def audited_size(self) -> int:
        with self._deleted_if_damaged(self._audited):
            return int(self._database.call("STRLEN", self._audited))
        return 0

    def audited(self) -> Audited:
        """Return the latest documents that were drawn for audit, oldest first."""
        with self._deleted_if_damaged(self._older, self._audited):
            return np.frombuffer(
                b"".join(filter(None, self._database.call("MGET", self._older, self._audited))), AUDITED
            )
        return np.empty(0, AUDITED)

    def store_audit(self, result: AuditResult) -> None:
        self._store("audit", result)

    def audit(self) -> AuditResult:
        return self._stored_audit() or AuditResult()

    def _stored_audit(self) -> AuditResult | None:
        with self._deleted_if_damaged(self._findings):
            if stored := self._database.call("HGET", self._findings, "audit"):
                return msgspec.msgpack.decode(stored, type=AuditResult)
        return None

    def store_grounds(self, build_id: str, grounds: Grounds) -> None:
        """Keep a copy for `status`, which loads no model. Scoring goes by the model's own."""
        self._store("grounds", (build_id, grounds))

    def grounds(self, build_id: str) -> Grounds:
        with self._deleted_if_damaged(self._findings):
            if stored := self._database.call("HGET", self._findings, "grounds"):
                of_build, grounds = msgspec.msgpack.decode(stored, type=tuple[str, Grounds])
                return grounds if of_build == build_id else Grounds()
        return Grounds()

    def exchange(self, gate: "Gate") -> None:
        """Add what a process has scored since the last call, and tell it what all have."""
        stored, known = self._stored_audit(), gate.audit
        audit = stored or AuditResult()
        if (stored is None or stored.until < known.until) and known.loosest_level < audit.loosest_level:
            self.store_audit(audit := known)  # or Redis's lost writes would bring back blocks known to be wrong
        with gate.sharing() as (newest, audited):
            if audited:
                self.add_audited(audited)
            traffic = self.add_traffic(newest)
        gate.update(audit, traffic)

    def _store(self, field: str, value: object) -> None:
        """Write a field, unless it has this value: most rounds change nothing, and Redis logs every write."""
        with self._deleted_if_damaged(self._findings):
            if (encoded := msgspec.msgpack.encode(value)) != self._database.call("HGET", self._findings, field):
                self._database.call("HSET", self._findings, field, encoded)

    @contextmanager
    def _deleted_if_damaged(self, *keys: str) -> Iterator[None]:
        try:
            yield
        except (WrongType, ValueError):
            self._database.call("UNLINK", *keys)
