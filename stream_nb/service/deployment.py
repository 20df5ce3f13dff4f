"""A deployment's connections. None is opened until it is used."""

from contextlib import suppress
from types import TracebackType
from typing import Literal, Self

from stream_nb.kafka.client import Cluster, MissingTopic, TopicInstance
from stream_nb.kafka.control import ControlLog
from stream_nb.messages.decoding import Decoder, JsonDecoder
from stream_nb.messages.id_prefix import PrefixedDecoder
from stream_nb.messages.inputs import Message
from stream_nb.messages.labeling import short_label_key
from stream_nb.settings import Settings
from stream_nb.spec import Recipe
from stream_nb.store.catalog import Catalog
from stream_nb.store.connection import Database
from stream_nb.store.counters import Counters
from stream_nb.store.document_index import DocumentIndex

Kind = Literal["labeled", "unlabeled"]


class Deployment:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.cluster = Cluster(settings)
        self.database = Database(settings.redis_url)
        self.control = ControlLog(self.cluster, settings.topic("control"))
        self.catalogs = {name: Catalog(self.database, settings.name, name) for name in settings.models}
        self.recent = DocumentIndex(self.database, settings.name, settings.late_documents)
        self.counters = Counters(self.database, settings.name)
        self.label_keys = {settings.learns(name) for name in settings.models}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        self.cluster.close()
        self.database.close()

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

    def decoders(self, kind: Kind, shape: type[Message], max_bytes: int | None = None) -> dict[str, Decoder[Message]]:
        """Return a decoder for each topic of this kind. `max_bytes` replaces `limits.document_bytes`."""
        limit = max_bytes or self.settings.limits.document_bytes
        decoders: dict[str, Decoder[Message]] = {self.settings.topic(kind): JsonDecoder(shape, limit)}
        for source in self.settings.inputs:
            if source.kind == kind:
                decoder = JsonDecoder(shape, limit, source.fields)
                decoders[source.topic] = PrefixedDecoder(decoder, source.id_prefix) if source.id_prefix else decoder
        return decoders
