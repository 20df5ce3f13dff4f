"""Scores become prediction messages. Statuses, ties, policy, audits and evidence are decided here and only here."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, get_args

import numpy as np
from msgspec.json import encode

from stream_nb.arrays import Bytes, Flags, Ints
from stream_nb.documents import class_key
from stream_nb.features.batch import Batch
from stream_nb.messages import json_kernels as kernels
from stream_nb.messages.audit import audit_draws
from stream_nb.messages.gate import Gate
from stream_nb.messages.policy import (
    ACTION,
    BLOCK,
    EXPLAINED,
    INVALID,
    KEY_LANES,
    OK,
    RANKED,
    REVIEW,
    STATUS,
    TIE,
    apply_thresholds,
    decide,
    policy_rules,
)
from stream_nb.messages.prediction import Action, Encoded, EvidenceMode, Status
from stream_nb.model.model import Model
from stream_nb.thresholds.in_force import Thresholds
from stream_nb.thresholds.levels import harmful_columns, risks_of

_NO_STARTS = np.empty(0, np.int64)
_NO_NUMBERS = np.empty(0)
_NONE_DRAWN = np.empty(0, bool)
_NO_THRESHOLDS = Thresholds()


class _JsonPieces(NamedTuple):
    """The pieces of JSON that predictions are put together from."""

    pieces: Bytes
    starts: Ints
    fixed_bytes: int
    longest_class: int
    class_indexes: dict[str, int]
    harmful: Flags


@lru_cache(maxsize=64)
def _json_pieces(classes: tuple[str, ...], shadow: bool, harmless: tuple[str, ...]) -> _JsonPieces:
    field = "shadow_action" if shadow else "action"
    fixed = [f'"status":"{status}","label":' for status in get_args(Status)]
    fixed += ["", *(f',"{field}":"{action}"' for action in get_args(Action))]
    fixed += ['{"id":', "null", ',"probabilities":{', ',"risk":', ',"audit":true', ',"evidence":', ',"fields":']
    names = [encode(name) for name in classes]
    pieces = [*map(str.encode, fixed), *names]
    return _JsonPieces(
        np.frombuffer(b"".join(pieces) + kernels.SPARE, np.uint8),
        np.cumsum([0, *map(len, pieces)]),
        sum(map(len, fixed)),
        max(map(len, names), default=0),
        {class_key(name): index for index, name in enumerate(classes)},
        harmful_columns(classes, harmless),
    )


def _evidence(model: Model, batch: Batch, decisions: Ints, always: bool) -> tuple[bytes, Ints]:
    """Return the rows' evidence as concatenated JSON, and the offset at which each row's starts."""
    explained_rows = np.flatnonzero(always | (decisions[:, ACTION] >= REVIEW))
    if not len(explained_rows):
        return b"", _NO_STARTS
    rows = explained_rows[decisions[explained_rows, STATUS] <= TIE]
    found = model.evidence(batch, rows.tolist(), decisions[rows, EXPLAINED].tolist())
    sizes, starts = np.full(len(decisions), -1), np.zeros(len(decisions) + 1, np.int64)
    sizes[explained_rows], sizes[rows] = 0, found.sizes
    names = np.frombuffer(found.json_names + kernels.SPARE, np.uint8)
    out = np.empty(len(names) + kernels.LONGEST_EVIDENCE * len(found.weights) + 2 * len(explained_rows), np.uint8)
    kernels.write_evidence(names, found.weights, sizes, out, starts)
    return out[: starts[-1]].tobytes(), starts


def predict_json(
    name: str,
    model: Model,
    batch: Batch,
    ids: Sequence[str],
    *,
    evidence: EvidenceMode,
    listed_classes: int,
    invalid: Sequence[int] = (),
    unnamed: Sequence[int] = (),
    gate: Gate | None = None,
    is_traffic: bool = True,
    passed: bytes = b"",
) -> Encoded:
    """Return a prediction for each document. `invalid` lists the rows that stand in for dead-lettered records.

    `unnamed` lists the rows whose id is only a placeholder. They are drawn for `audit` by their content.
    `gate` gives the thresholds for a policy's targets; without one, they block nothing. It counts the documents and
    notes their audits, unless `is_traffic` is false. `passed` is empty, or has a line with each document's `fields`.
    """
    count = len(batch)
    if len(ids) != count:
        raise ValueError(f"{count} documents need as many ids, not {len(ids)}")
    if passed and passed.count(b"\n") != count:  # the kernel checks no bounds
        raise ValueError(f"{count} documents need as many lines of passed fields")
    policy, harmless = model.spec.policy, model.spec.harmless_keys
    quoted_ids = encode(ids if isinstance(ids, list) else list(ids))
    draws = audit_draws(name, quoted_ids, batch, unnamed) if policy and policy.audit else _NO_NUMBERS
    explanations, evidence_starts = b"", _NO_STARTS
    model.embed_ahead(batch)
    with model.lock:
        classes, probabilities, informed = model.score(batch)
        version = model.version
        json_pieces = _json_pieces(classes, model.spec.shadow, harmless)
        risks = risks_of(probabilities, json_pieces.harmful) if harmless else _NO_NUMBERS
        listed = max(0, min(listed_classes, len(classes)))
        ranked = max(2, listed) if listed < len(classes) else 2  # a full list keeps the classes' own order
        decisions = np.zeros((count, RANKED + ranked), np.int64)
        if len(invalid):
            decisions[list(invalid), STATUS] = INVALID
        rules = policy_rules(policy, json_pieces.class_indexes)
        keys = np.zeros(len(classes) + -len(classes) % KEY_LANES, np.int64)
        decide(probabilities, informed, rules, policy is not None, keys, decisions)
        thresholds = _NO_THRESHOLDS
        if policy and policy.has_targets:
            counted = slice(count if is_traffic else 0)
            thresholds = (gate or Gate(0)).thresholds(model, policy, risks[counted], informed[counted])
            apply_thresholds(probabilities, json_pieces.harmful, risks, thresholds.block, thresholds.review, decisions)
        if evidence == "always" or (evidence == "flagged" and policy):
            explanations, evidence_starts = _evidence(model, batch, decisions, evidence == "always")
    drawn = draws < policy.audit if policy and policy.audit else _NONE_DRAWN
    if gate and is_traffic and harmless and len(rows := drawn.nonzero()[0]):
        if unnamed:  # no label could name them
            rows = np.setdiff1d(rows, unnamed)
        held_back = (decisions[rows, STATUS] == OK) & (risks[rows] >= thresholds.block_before_audit)
        gate.note_audited(draws[rows], decisions[rows, ACTION], risks[rows], held_back)
    head = b',"model":%b,"version":%d,' % (encode(name), version)
    text = b"".join((head, quoted_ids, explanations, passed, kernels.SPARE))
    if explanations:
        evidence_starts += len(head) + len(quoted_ids)
    longest = (
        len(head) + json_pieces.fixed_bytes + (listed + 1) * (json_pieces.longest_class + kernels.LONGEST_NUMBER + 2)
    )
    out = np.empty(count * longest + len(text), np.uint8)
    ends = np.empty(count, np.int64)
    size = kernels.write(
        probabilities,
        risks,
        decisions,
        listed,
        json_pieces.pieces,
        json_pieces.starts,
        np.frombuffer(text, np.uint8),
        len(head),
        evidence_starts,
        len(text) - len(kernels.SPARE) - len(passed) if passed else 0,
        drawn,
        out,
        ends,
    )
    return Encoded(out[:size].tobytes(), ends, np.bincount(decisions[:, ACTION], minlength=BLOCK + 1))
