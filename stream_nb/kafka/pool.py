"""A pool of kafka-python clients that replaces any client after an error."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from kafka import errors

from stream_nb.errors import StreamNBError

MAX_CLIENTS = 8


class ClientPool:
    """Lends each client to one thread at a time.

    A client that has failed once may fail for good: an admin client keeps a dead controller or an old list of
    brokers, and an idempotent producer refuses every topic after one refused record. That would also fail the
    records of any thread that shared it.
    """

    def __init__(self, connect: Callable[[], Any], wait_seconds: float) -> None:
        self._connect, self._wait_seconds = connect, wait_seconds
        self._idle: list[Any] = []
        self._lock, self._free = threading.Lock(), threading.Semaphore(MAX_CLIENTS)

    @contextmanager
    def borrow(self) -> Iterator[Any]:
        if not self._free.acquire(timeout=self._wait_seconds):
            raise errors.KafkaTimeoutError
        client = None
        try:
            with self._lock:
                client = self._idle.pop() if self._idle else None
            client = client or self._connect()
            yield client
        except BaseException as error:
            if client and not isinstance(error, StreamNBError):
                failed, client = client, None
                failed.close()
            raise
        finally:
            if client:
                with self._lock:
                    self._idle.append(client)
            self._free.release()

    def close(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, []
        for client in idle:
            client.close()
