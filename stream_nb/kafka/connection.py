"""Connections to Kafka through kafka-python, and the translation of its errors."""

import ssl
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from kafka import errors

from stream_nb.errors import InvalidInput, Unavailable
from stream_nb.kafka.compat import AdminClient, Consumer, Producer, known_brokers, tolerate_any_header_name
from stream_nb.kafka.diagnosis import diagnose
from stream_nb.kafka.pool import ClientPool
from stream_nb.kafka.tokens import token_options
from stream_nb.settings import Settings

TIMEOUT = 10  # seconds
# Of records in one request. Event Hubs closes the connection on a request over 1,046,528 bytes.
MAX_REQUEST_BYTES = 1_040_000

tolerate_any_header_name()


class TooLarge(InvalidInput):
    def __init__(self) -> None:
        super().__init__("a message is larger than its topic takes; raise the topic's max.message.bytes")


def connection_options(settings: Settings) -> dict[str, Any]:
    """Return the connection options, which kafka-python accepts, and aiokafka through `for_aiokafka`."""
    security = settings.kafka
    options: dict[str, Any] = {
        "bootstrap_servers": [address.strip() for address in settings.brokers.split(",")],
        "client_id": settings.name,
        "security_protocol": security.protocol,
    }
    if security.protocol.endswith("SSL"):
        try:
            options["ssl_context"] = context = ssl.create_default_context(cafile=security.ca_file)
            if security.cert_file:
                context.load_cert_chain(security.cert_file, security.key_file, password="")  # never prompt
        except OSError as error:
            raise InvalidInput(
                f"cannot load the certificates in [kafka] ({error}); name readable PEM files, with no passphrase"
            ) from None
    if security.uses_tokens:
        options |= token_options(settings)
    elif security.protocol.startswith("SASL"):
        options["sasl_mechanism"] = security.sasl_mechanism
        options["sasl_plain_username"], options["sasl_plain_password"] = security.username, security.password
    return options


class Connection:
    """Thread-safe. No socket is opened until it is needed."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._options = settings, connection_options(settings)
        self._known_brokers: list[str] = []
        self._admins = ClientPool(lambda: AdminClient(**self._client_options()), TIMEOUT)
        self._producers = ClientPool(self._new_producer, TIMEOUT)

    @property
    def options(self) -> dict[str, Any]:
        """Return `connection_options` with every broker seen lately, since those in the settings may be down."""
        addresses = dict.fromkeys([*self._options["bootstrap_servers"], *self._known_brokers])
        return self._options | {"bootstrap_servers": list(addresses)}

    def _client_options(self) -> dict[str, Any]:
        timeouts = {"request_timeout_ms": TIMEOUT * 1000, "bootstrap_timeout_ms": 4000}
        return self.options | timeouts | {"reconnect_backoff_max_ms": 1000}

    @contextmanager
    def reaching(self) -> Iterator[None]:
        """Translate kafka-python's errors into `TooLarge` or `Unavailable`."""
        try:
            yield
        except (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError):
            raise TooLarge from None
        except (errors.KafkaError, OSError) as error:
            raise Unavailable(diagnose(error, self._options)) from None

    @contextmanager
    def admin(self) -> Iterator[Any]:
        with self.reaching(), self._admins.borrow() as admin:
            self._known_brokers = known_brokers(admin) or self._known_brokers
            yield admin

    @contextmanager
    def producer(self) -> Iterator[Any]:
        with self.reaching(), self._producers.borrow() as producer:
            yield producer

    def _new_producer(self) -> Producer:
        return Producer(
            **self._client_options(),
            acks="all",
            batch_size=65_536,
            linger_ms=5,
            max_request_size=MAX_REQUEST_BYTES,
            max_block_ms=TIMEOUT * 1000,
            delivery_timeout_ms=TIMEOUT * 1500,
            allow_auto_create_topics=False,
            metadata_max_age_ms=30_000,
            metrics_enabled=False,
        )

    @contextmanager
    def consumer(self, wait_ms: int = 20, aborted: bool = False, whole_batches: bool = False) -> Iterator[Any]:
        """Open a consumer outside any group. The caller assigns partitions and seeks."""
        options = {"enable_auto_commit": False, "allow_auto_create_topics": False, "metrics_enabled": False}
        isolation = "read_uncommitted" if aborted else "read_committed"
        reading = {"isolation_level": isolation, "auto_offset_reset": "earliest", "fetch_max_wait_ms": wait_ms}
        with (
            self.reaching(),
            closing(Consumer(whole_batches, **self._client_options(), **options, **reading)) as consumer,
        ):
            yield consumer

    def close(self) -> None:
        self._producers.close()
        self._admins.close()
