"""Receives each of Kafka's responses straight into its own buffer. asyncio's streams would copy it three times."""

import asyncio
from io import BytesIO
from typing import Any

from aiokafka.conn import AIOKafkaProtocol

_SIZE_BYTES = 4  # come before each response
_DELEGATED = "connection_made", "pause_writing", "resume_writing", "_drain_helper"


class ResponseProtocol(asyncio.BufferedProtocol):
    """Replaces `AIOKafkaProtocol`, whose connection only ever reads a size and then that many bytes."""

    def __init__(self, closed: asyncio.Future[None], reader: Any, *, loop: asyncio.AbstractEventLoop) -> None:
        self._streams = AIOKafkaProtocol(closed, reader, loop=loop)
        vars(self).update({name: getattr(self._streams, name) for name in _DELEGATED})
        self._received: asyncio.Queue[BytesIO | Exception] = asyncio.Queue()
        self._expect(_SIZE_BYTES, is_size=True)
        reader.readexactly = self._next

    def _expect(self, size: int, is_size: bool) -> None:
        # Unlike a bytearray, a BytesIO can become bytes without a copy.
        self._buffer, self._missing, self._is_size = BytesIO(bytes(size)), size, is_size

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer.getbuffer()[-self._missing :]

    def buffer_updated(self, nbytes: int) -> None:
        self._missing -= nbytes
        while not self._missing:
            self._received.put_nowait(self._buffer)
            size = int.from_bytes(self._buffer.getvalue(), signed=True) if self._is_size else _SIZE_BYTES
            self._expect(size, not self._is_size)

    def connection_lost(self, exc: Exception | None) -> None:
        self._streams.connection_lost(exc)
        self._received.put_nowait(exc or EOFError())

    async def _next(self, size: int) -> bytes:
        if isinstance(received := await self._received.get(), Exception):
            raise received
        return received.getvalue()
