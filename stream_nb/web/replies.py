"""Answers, and errors as `{"error": "the cause; the remedy"}`."""

from collections.abc import Mapping

import msgspec
from starlette.responses import Response

from stream_nb.errors import StreamNBError

_JSON_HEADERS = (
    (b"content-type", b"application/json"),
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"no-store"),
)
_HEADERS_BY_STATUS = {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": "1"}}


class Problem(msgspec.Struct):
    error: str


class JsonReply(Response):
    def init_headers(self, headers: Mapping[str, str] | None = None) -> None:
        self.raw_headers = [(b"content-length", b"%d" % len(self.body)), *_JSON_HEADERS]
        if headers:
            self.headers.update(headers)

    def render(self, content: object) -> bytes:
        return content if isinstance(content, bytes) else msgspec.json.encode(content)


class Refused(StreamNBError):
    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status

    def reply(self) -> Response:
        return JsonReply(Problem(str(self)), self.status, _HEADERS_BY_STATUS.get(self.status))
