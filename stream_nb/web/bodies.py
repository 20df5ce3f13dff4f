"""Request bodies, and their limits."""

from collections.abc import Sequence
from typing import Any

import msgspec
from starlette.requests import Request

from stream_nb.errors import InvalidInput
from stream_nb.messages.surrogates import decode_json
from stream_nb.settings import Settings
from stream_nb.web.replies import Refused

MAX_BODY_BYTES = 5_000_000
MAX_LIST = 4000


def body_limit(settings: Settings) -> int:
    return max(MAX_BODY_BYTES, 2 * settings.limits.document_bytes)


async def read_body(request: Request, settings: Settings) -> bytes:
    """Return the body. Refuse a large one by its Content-Length, or else as soon as it passes the limit."""
    limit = body_limit(settings)
    announced = int(dict(request.scope["headers"]).get(b"content-length", 0))
    chunks, size = [], 0
    while max(announced, size) <= limit:
        message = await request.receive()
        if message["type"] == "http.disconnect":
            raise Refused(400, "the body was cut short; send it again")
        chunks.append(message.get("body", b""))
        size += len(chunks[-1])
        if size <= limit and not message.get("more_body"):
            return b"".join(chunks)
    raise Refused(413, f"the body is over the limit of {limit:,} bytes; send fewer or shorter documents at a time")


def split_messages(body: bytes, settings: Settings) -> Sequence[bytes]:
    """Return the JSON of each message in a body that holds one message or a list."""
    values = [body]
    if body.lstrip().startswith(b"["):
        listed = decode(body, list[msgspec.Raw])
        if len(listed) > MAX_LIST:
            raise Refused(413, f"the list has {len(listed):,} items, over the limit of {MAX_LIST:,}; split it")
        values = list(map(bytes, listed))
    if max(map(len, values), default=0) > (limit := settings.limits.document_bytes):
        raise Refused(413, f"a document is over {limit:,} bytes; shorten it, or raise `limits.document_bytes`")
    return values


def decode(body: bytes, shape: Any) -> Any:
    try:
        return decode_json(msgspec.json.Decoder(shape), body)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"cannot read the body ({error}); send UTF-8 JSON of the shape that /docs shows") from None


def invalid_item(index: int, count: int, reason: object) -> InvalidInput:
    return InvalidInput(f"item {index} of the list: {reason}" if count > 1 else str(reason))
