"""One frozen settings object, from a TOML file and STREAM_NB_* variables."""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta, field
from msgspec.structs import fields

from stream_nb.errors import InvalidInput
from stream_nb.spec import ModelSpec, Positive, Table, milliseconds

ENV_PREFIX = "STREAM_NB_"
CONFIG_VARIABLE = "STREAM_NB_CONFIG"
DEFAULT_FILE = Path("stream-nb.toml")
LOOPBACK = r"(localhost|127\.0\.0\.1|\[::1])"

Name = Annotated[str, Meta(pattern=r"^[A-Za-z0-9._-]{1,200}\Z")]
Role = Literal["labeled", "unlabeled", "predictions", "dead-letters", "control"]
MessageField = Literal["id", "text", "features", "vector", "author", "label", "labels", "source", "time"]


class Limits(Table, frozen=True):
    document_bytes: Positive = 1_000_000
    classes: Annotated[int, Meta(ge=2, le=30_000)] = 2000


class Topics(Table, frozen=True):
    labeled: Name | None = None
    unlabeled: Name | None = None
    predictions: Name | None = None
    dead_letters: Name | None = None
    control: Name | None = None


class Input(Table, frozen=True):
    topic: Name
    kind: Literal["labeled", "unlabeled"]
    format: Literal["json", "registry"] = "json"
    where: dict[str, Any] = {}
    id_prefix: Annotated[str, Meta(max_length=200)] = ""
    fields: dict[MessageField, str | list[str] | dict[str, str]] = {}
    values: dict[Literal["label", "labels", "source"], dict[str, str | int | bool]] = {}

    def __post_init__(self) -> None:
        for name, path in self.fields.items():
            if isinstance(path, list) and name not in ("text", "features"):
                raise ValueError(f"`{name}` takes one field; only `text` and `features` take a list")
            if isinstance(path, dict) and name not in ("features", "labels"):
                raise ValueError(f"`{name}` takes a field's name; only `features` and `labels` take a table")
        for path, accepted in self.conditions.items():
            if not accepted or not all(isinstance(value, str | int | float) for value in accepted):
                raise ValueError(f"`where` needs a string, a number or a boolean for `{path}`, or a list of them")

    @property
    def conditions(self) -> dict[str, tuple[Any, ...]]:
        """Return the values that `where` accepts, by path."""
        return dict(_flattened(self.where))


def _flattened(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, tuple[Any, ...]]]:
    for name, value in table.items():
        if value and isinstance(value, dict):  # TOML reads a dotted key without quotes as a table
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, tuple(value) if isinstance(value, list) else (value,)


class SchemaRegistry(Table, frozen=True):
    url: str | None = None
    username: str | None = None
    password: str | None = None
    ca_file: str | None = None

    def __post_init__(self) -> None:
        if bool(self.username) != bool(self.password):
            raise ValueError("a username and a password go together")
        for url in map(str.strip, self.url.split(",")) if self.url else ():
            if not re.fullmatch(r"https?://[^/@\s]+(/[^@\s]*)?", url):
                raise ValueError("url must be http://HOST:PORT or https://HOST, with no username or password in it")
            if self.password and not re.match(rf"https://|http://{LOOPBACK}(:\d+)?(/|$)", url):
                raise ValueError("url must be https://HOST, since the password is sent to it")


class KafkaSecurity(Table, frozen=True):
    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] | None = None
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM"] = "PLAIN"
    username: str | None = None
    password: str | None = None
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    token_url: str | None = None
    client_id: str | None = None
    client_secret: str | None = None
    scope: str | None = None
    sasl_extensions: dict[str, str] = {}
    aws_region: str | None = None

    def __post_init__(self) -> None:
        if self.uses_tokens:
            if not self.protocol.startswith("SASL") or self.username or self.password:
                raise ValueError(f"{self.sasl_mechanism} takes a SASL security_protocol, and no username or password")
        elif self.protocol.startswith("SASL") != bool(self.username and self.password):
            raise ValueError("a SASL security_protocol, a username and a password go together")
        oauth = self.sasl_mechanism == "OAUTHBEARER", self.token_url, self.client_id, self.client_secret
        if any(oauth) and not all(oauth):
            raise ValueError('sasl_mechanism = "OAUTHBEARER", a token_url, a client_id and a client_secret go together')
        if self.token_url and not re.match(rf"https://[^/@]+(/|$)|http://{LOOPBACK}(:\d+)?(/|$)", self.token_url):
            raise ValueError("token_url must be https://HOST/..., since the client_secret is sent to it")

    @property
    def uses_tokens(self) -> bool:
        return self.sasl_mechanism in ("OAUTHBEARER", "AWS_MSK_IAM")

    @property
    def protocol(self) -> str:
        """Return the security protocol. Unless one is set, credentials imply TLS."""
        if self.security_protocol:
            return self.security_protocol
        if self.username or self.password or self.uses_tokens:
            return "SASL_SSL"
        return "SSL" if self.ca_file or self.cert_file else "PLAINTEXT"


class Settings(Table, frozen=True):
    name: Name = "stream-nb"
    brokers: str = "127.0.0.1:9092"
    redis_url: str = "redis://127.0.0.1:6379/0"
    session_timeout: Annotated[float, Meta(ge=1, le=1800)] = 15
    stall_timeout: Annotated[float, Meta(ge=1, le=3600)] = 30
    partitions: Positive = 12
    start: Literal["earliest", "latest"] = "earliest"
    evidence: Literal["flagged", "always", "never"] = "flagged"
    listed_classes: Positive = 10
    pass_headers: tuple[str, ...] = ("traceparent",)
    pass_fields: tuple[Annotated[str, Meta(min_length=1)], ...] = ()
    late_documents: Annotated[int, Meta(ge=0)] = 5_000_000
    late_wait: str = "10m"
    purge_after: str = "6d"
    metrics_port: Annotated[int, Meta(ge=1, le=65535)] | None = None
    metrics_host: str = "127.0.0.1"
    token: str | None = None
    limits: Limits = Limits()
    sources: dict[str, int] = {}
    topics: Topics = Topics()
    inputs: tuple[Input, ...] = ()
    kafka: KafkaSecurity = KafkaSecurity()
    schema_registry: SchemaRegistry = SchemaRegistry()
    models: Annotated[dict[Name, ModelSpec], Meta(min_length=1)] = field(
        default_factory=lambda: {"default": ModelSpec()}
    )

    def __post_init__(self) -> None:
        milliseconds(self.late_wait)
        milliseconds(self.purge_after)
        if not all(re.fullmatch(r"\s*(\[[^]]+]|[^:\s/]+)(:\d{1,5})?\s*", one) for one in self.brokers.split(",")):
            raise ValueError("`brokers` must be HOST:PORT, or several of those with commas between")
        if self.kafka.sasl_mechanism == "AWS_MSK_IAM" and not self.aws_region:
            raise ValueError("`brokers` does not show the AWS region; set aws_region in [kafka]")
        topics = [*map(self.topic, get_args(Role)), *dict.fromkeys(source.topic for source in self.inputs)]
        for topic in topics:
            if topics.count(topic) > 1:
                raise ValueError(f"the topic {topic} has two jobs; give each its own topic")
        for number, source in enumerate(self.inputs):
            if source.format == "registry" and not self.schema_registry.url:
                raise ValueError('an input with format = "registry" needs `url` in [schema_registry]')
            for earlier in (other for other in self.inputs[:number] if other.topic == source.topic):
                if earlier.format != source.format:
                    raise ValueError(f"the inputs of {source.topic} differ in `format`; give them the same one")
                if earlier.kind == source.kind and earlier.conditions.items() <= source.conditions.items():
                    raise ValueError(
                        f"an earlier {source.kind} input takes every record of {source.topic} that a later one "
                        "would; tell them apart with `where`, the narrower one first"
                    )

    @property
    def aws_region(self) -> str | None:
        in_host = re.search(r"\.kafka(?:-serverless)?\.([a-z0-9-]+)\.amazonaws\.com", self.brokers)
        return self.kafka.aws_region or (in_host[1] if in_host else None)

    @property
    def uses_registry(self) -> bool:
        return any(source.format == "registry" for source in self.inputs)

    def topic(self, role: Role) -> str:
        return getattr(self.topics, role.replace("-", "_")) or f"{self.name}.{role}"

    def topics_of(self, kind: Literal["labeled", "unlabeled"]) -> list[str]:
        """Return the deployment's own topic of that kind, then the topics of its `inputs`."""
        return [self.topic(kind), *dict.fromkeys(source.topic for source in self.inputs if source.kind == kind)]

    def inputs_of(self, kind: Literal["labeled", "unlabeled"], topic: str) -> list[Input]:
        return [source for source in self.inputs if (source.kind, source.topic) == (kind, topic)]

    def learns(self, model: str) -> str:
        return self.models[model].learns or model

    def model_named(self, name: str | None) -> str:
        """Return the model that a command acts on: the named one, else `default`, else the first."""
        if name is None:
            return "default" if "default" in self.models else next(iter(self.models))
        if name not in self.models:
            raise InvalidInput(f"there is no model {name!r}; the settings name {', '.join(self.models)}")
        return name

    @property
    def ranks(self) -> dict[str, int]:
        return {"file": -1, **self.sources}


def settings_file(given: Path | None, environment: Mapping[str, str] = os.environ) -> Path | None:
    if given is None and environment.get(CONFIG_VARIABLE):
        return Path(environment[CONFIG_VARIABLE])
    return given or (DEFAULT_FILE if DEFAULT_FILE.exists() else None)


def load_settings(path: Path | None = None, environment: Mapping[str, str] = os.environ) -> Settings:
    path = settings_file(path, environment)
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig")) if path else {}
    except (OSError, ValueError) as error:
        raise InvalidInput(f"cannot read the settings in {path}: {error}. They must be TOML, in UTF-8") from None
    for variable, text in environment.items():
        if variable.startswith(ENV_PREFIX) and variable != CONFIG_VARIABLE:
            _override(values, variable, text)
    if isinstance(topics := values.get("topics"), dict) and "dead-letters" in topics:
        topics["dead_letters"] = topics.pop("dead-letters")
    try:
        return msgspec.convert(values, Settings, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidInput(f"bad setting: {error}. Correct it in {path or f'the {ENV_PREFIX}* variables'}") from None


def _override(values: dict[str, Any], variable: str, text: str) -> None:
    """Apply one environment variable to the settings.

    STREAM_NB_KAFKA__USERNAME sets `username` in `[kafka]`. Lists and tables are written in TOML.
    """
    *tables, key = path = variable.removeprefix(ENV_PREFIX).lower().split("__")
    if path[0] not in Settings.__struct_fields__:
        raise InvalidInput(f"{variable} names no setting: unset it, or join a table and its key with two underscores")
    for table in tables:
        values = values.setdefault(next((name for name in values if name.lower() == table), table), {})
        if not isinstance(values, dict):
            raise InvalidInput(f"{variable} treats `{table}` as a table, which it is not")
    if tables == ["sources"]:  # source names are case-sensitive
        written = variable.rpartition("__")[2]
        key = next((name for name in values if name.lower() == key), key if written.isupper() else written)
    if text.startswith(("[", "{")) and not _is_string(key):
        try:
            values[key] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError as error:
            raise InvalidInput(f"{variable} is not a TOML list or table: {error}") from None
    else:
        values[key] = text


def _is_string(key: str) -> bool:
    """Return whether a setting is free text, such as a secret or an IPv6 address, which may begin with a bracket."""
    tables = Settings, KafkaSecurity, SchemaRegistry
    return any(own.name == key and own.type in (str, str | None) for table in tables for own in fields(table))
