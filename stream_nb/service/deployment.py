"""A deployment's connections. None is opened until it is used."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from types import TracebackType
from typing import TYPE_CHECKING, Any, Literal, Self

from stream_nb.errors import StreamNBError
from stream_nb.kafka.client import Cluster, MissingTopic, TopicInstance
from stream_nb.kafka.control import ControlLog
from stream_nb.messages.decoding import Decoder
from stream_nb.messages.input_decoder import topic_decoder
from stream_nb.messages.inputs import Message
from stream_nb.messages.labeling import short_label_key
from stream_nb.settings import Settings
from stream_nb.spec import Recipe
from stream_nb.store.catalog import Catalog
from stream_nb.store.connection import Database
from stream_nb.store.counters import Counters
from stream_nb.store.document_index import DocumentIndex

if TYPE_CHECKING:
    from stream_nb.messages.registry.client import Registry

Kind = Literal["labeled", "unlabeled"]


class Deployment:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.cluster = Cluster(settings)
        self.database = Database(settings.redis_url)
        self.id_prefixes = {source.topic: source.id_prefix for source in settings.inputs if source.id_prefix}
        self.control = ControlLog(self.cluster, settings.topic("control"), self.id_prefixes)
        self.catalogs = {name: Catalog(self.database, settings.name, name) for name in settings.models}
        self.recent = DocumentIndex(self.database, settings.name, settings.late_documents)
        self.counters = Counters(self.database, settings.name)
        self.label_keys = {settings.learns(name) for name in settings.models}
        self._decoders: dict[tuple[object, ...], dict[str, Any]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        self.cluster.close()
        self.database.close()
        if registry := vars(self).get("registry"):
            registry.close()

    @cached_property
    def registry(self) -> "Registry | None":
        """The schema registry, if any input needs one."""
        if not self.settings.uses_registry:
            return None
        try:
            from stream_nb.messages.registry.client import Registry
        except ImportError:
            raise StreamNBError('format = "registry" needs an extra; run pip install ".[registry]"') from None
        return Registry(self.settings.schema_registry)

    def short_label(self) -> str:
        """Return the label key that a message's `label` stands for. With several keys, Kafka says which it has been."""
        if len(self.label_keys) > 1:
            with suppress(MissingTopic):
                self.control.refresh()
        return short_label_key(self.label_keys, [meaning.entry for meaning in self.control.short_labels])

    def retired_catalogs(self) -> dict[str, Catalog]:
        """Return the catalogs of models that Redis still holds, although the settings no longer name them."""
        self.control.refresh()
        names = self.control.origins.keys() - self.catalogs.keys()
        catalogs = (Catalog(self.database, self.settings.name, name) for name in sorted(names))
        return {catalog.model: catalog for catalog in catalogs if catalog.exists()}

    def group(self, role: Literal["learn", "predict", "copy"]) -> str:
        return f"{self.settings.name}.{role}"

    def logs(self, kind: Kind) -> list[TopicInstance]:
        return self.cluster.logs(self.settings.topics_of(kind))

    def recipe(self, model: str) -> Recipe:
        return Recipe.of(self.settings.models[model], model, self.settings.ranks)

    def decoders(
        self, kind: Kind, shape: type[Message], max_bytes: int | None = None, passing: bool = False
    ) -> Mapping[str, Decoder[Message]]:
        """Return a decoder for each topic of this kind.

        `max_bytes` replaces `limits.document_bytes`. With `passing`, they also read the `pass_fields`.
        """
        if (decoders := self._decoders.get(key := (kind, shape, max_bytes, passing))) is None:
            settings = self.settings
            options = max_bytes or settings.limits.document_bytes, self.registry, settings.pass_fields * passing
            decoders = self._decoders[key] = {
                topic: topic_decoder(settings.inputs_of(kind, topic), shape, *options)
                for topic in settings.topics_of(kind)
            }
        return decoders
