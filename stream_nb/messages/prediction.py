"""The prediction message. Importable without numba."""

from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_nb.model.evidence import Evidence

Status = Literal["ok", "tie", "no_evidence", "not_ready", "invalid"]
Action = Literal["allow", "review", "block"]
EvidenceMode = Literal["flagged", "always", "never"]


class Prediction(msgspec.Struct, omit_defaults=True):
    id: str
    model: str
    version: int
    status: Status
    label: str | None
    probabilities: dict[str, float]
    action: Action | None = None
    shadow_action: Action | None = None
    audit: bool = False
    evidence: list[Evidence] | None = None
    fields: dict[str, Any] | None = None
    risk: float | None = None


_DECODER = msgspec.json.Decoder(Prediction)


class Encoded(NamedTuple):
    """Predictions as JSON Lines. ends[i] is just past the newline of prediction i."""

    buffer: bytes
    ends: NDArray[np.int64]
    actions: NDArray[np.int64]  # how many have no action, and how many `allow`, `review` and `block`

    def values(self) -> list[bytes]:
        return self.buffer.split(b"\n")[:-1]

    def as_array(self) -> bytes:
        return b"[%b]" % self.buffer[:-1].replace(b"\n", b",")

    def decode(self) -> list[Prediction]:
        return _DECODER.decode_lines(self.buffer)
