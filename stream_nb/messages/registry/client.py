"""Fetches schemas from the registry. A schema never changes, so each is fetched once."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any
from uuid import UUID

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError

from stream_nb.errors import StreamNBError, Unavailable
from stream_nb.messages.decoding import may_wait
from stream_nb.messages.registry.avro import AvroSchema
from stream_nb.messages.registry.framing import CACHED_SCHEMAS, JsonSchema, Schema, UnusableSchema
from stream_nb.messages.registry.protobuf import ProtobufSchema, is_built_in
from stream_nb.settings import SchemaRegistry

REQUEST_SECONDS = 5
REPLICATION_SECONDS = 1.0  # a registry's other nodes may lack a new schema for a moment
UNKNOWN_SECONDS = 10.0  # how long the answer that a schema is unknown is relied on
_NOT_FOUND = (40401, 40402, 40403)  # the registry's own codes; a bare 404 may come from a proxy or a wrong URL


class Registry:
    """Thread-safe. Any failure but the registry's word that a schema does not exist is `Unavailable`."""

    def __init__(self, settings: SchemaRegistry) -> None:
        self.name = f"the schema registry at {settings.url}"
        options: dict[str, Any] = {"url": settings.url, "timeout": REQUEST_SECONDS, "max.retries": 0}
        if settings.username:
            options["basic.auth.user.info"] = f"{settings.username}:{settings.password}"
        if settings.ca_file:
            options["ssl.ca.location"] = settings.ca_file
        try:
            self._client = SchemaRegistryClient(options)
        except OSError as error:
            raise StreamNBError(f"cannot load `ca_file` of [schema_registry]: {error}") from None
        self._lock = threading.Lock()
        self._unusable: dict[int | UUID, str] = {}
        self._unusable_until = 0.0
        self.schema: Callable[[int | UUID], Schema] = lru_cache(CACHED_SCHEMAS)(self._load)

    def close(self) -> None:
        self._client.close()

    def count_subjects(self) -> int:
        with self._asking():
            return len(self._client.get_subjects())

    def _load(self, id: int | UUID) -> Schema:
        if not may_wait.get():
            raise Unavailable(f"schema {id} has not been fetched from {self.name} yet")
        with self._lock:
            if time.monotonic() > self._unusable_until:
                self._unusable.clear()
                with suppress(UnusableSchema):
                    return self._fetch(id)
                time.sleep(REPLICATION_SECONDS)
            if id not in self._unusable:
                try:
                    return self._fetch(id)
                except UnusableSchema as error:
                    self._require_some_schema()
                    if not self._unusable:
                        self._unusable_until = time.monotonic() + UNKNOWN_SECONDS
                    self._unusable[id] = f"cannot use schema {id} of {self.name}: {error}"
            raise UnusableSchema(self._unusable[id])

    def _require_some_schema(self) -> None:
        """Raise if the registry is empty. It has then lost its data or is the wrong one, and no record is to blame."""
        subjects = None
        with suppress(Unavailable):  # these credentials may not be allowed to list subjects
            subjects = self.count_subjects()
        if subjects == 0:
            raise Unavailable(f"{self.name} holds no schemas; restore them, or correct `url` in [schema_registry]")

    def _fetch(self, id: int | UUID) -> Schema:
        schema = self._get(id, None)
        if schema.schema_type == "JSON":
            return JsonSchema()
        if schema.schema_type == "PROTOBUF":
            # As descriptors, where the registry can. Some refuse this option for Avro, so it was not sent at first.
            schema = self._get(id, "serialized")
            return ProtobufSchema(schema.schema_str, self._references(schema, "serialized", {}))
        return AvroSchema(schema.schema_str, self._references(schema, None, {}))

    def _get(self, id: int | UUID, form: str | None) -> Any:
        self._client.clear_caches()  # which ignore the form
        with self._asking():
            get = self._client.get_schema_by_guid if isinstance(id, UUID) else self._client.get_schema
            return get(str(id), fmt=form)  # type: ignore[arg-type]

    def _references(self, schema: Any, form: str | None, found: dict[str, str]) -> dict[str, str]:
        """Add to `found` the text of each schema that this one needs, by name, each after those that it needs."""
        for reference in schema.references or ():
            if reference.name not in found and not (form and is_built_in(reference.name)):
                with self._asking():
                    needed: Any = self._client.get_version(reference.subject, reference.version, True, form).schema
                self._references(needed, form, found)
                found[reference.name] = needed.schema_str
        return found

    @contextmanager
    def _asking(self) -> Iterator[None]:
        try:
            yield
        except SchemaRegistryError as error:
            if error.error_code in _NOT_FOUND:
                raise UnusableSchema("the registry does not have it, or one that it refers to") from None
            setting = "`username` and `password`" if error.http_status_code in (401, 403) else "that it runs, and `url`"
            cause = f"HTTP {error.http_status_code}"
            raise Unavailable(f"{self.name} answers {cause}; check {setting} in [schema_registry]") from None
        except Exception as error:  # the client lets through those of its HTTP library, and of parsing the answer
            cause = str(error)[:200] or type(error).__name__
            raise Unavailable(f"cannot use {self.name} ({cause}); check that it runs, and [schema_registry]") from None
