"""Builds a Protobuf schema's message types, and parses records with them."""

import base64
import importlib
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from google.protobuf.descriptor import Descriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from stream_nb.errors import InvalidInput, Unavailable
from stream_nb.messages.paths import TYPE_PATH, Reader, batch_reader, route_of
from stream_nb.messages.registry.framing import Schema, UnusableSchema
from stream_nb.messages.registry.protobuf_paths import message_getter

_OWN_FILE = "stream-nb-schema.proto"
_BUILT_IN = re.compile(r"(google/protobuf|google/type|confluent|confluent/type)/(\w+)\.proto")
_IMPORT = re.compile(r"""\bimport\s+(?:public\s+|weak\s+)?["']([^"']+)["']""")
_UNFIT = "its bytes do not fit the Protobuf schema that it names"


def is_built_in(name: str) -> bool:
    """Return whether a schema may import this file without the registry holding it."""
    return _built_in(name) is not None


@cache
def _built_in(name: str) -> FileDescriptorProto | None:
    if found := _BUILT_IN.fullmatch(name):
        package = found[1].replace("/", ".").replace("confluent", "confluent_kafka.schema_registry.confluent")
        with suppress(ImportError):
            return FileDescriptorProto.FromString(
                importlib.import_module(f"{package}.{found[2]}_pb2").DESCRIPTOR.serialized_pb
            )
    return None


class ProtobufSchema(Schema):
    """The schema and its references are each a descriptor in base64, or else the text of a .proto file."""

    def __init__(self, text: str, references: Mapping[str, str]) -> None:
        self._pool, self._files = DescriptorPool(), dict[str, FileDescriptorProto]()
        try:
            for name, content in (*references.items(), (_OWN_FILE, text)):
                self._add(name, self._compile(content) if ";" in content or "{" in content else _decoded(content))
        except (DecodeError, TypeError, ValueError) as error:
            raise UnusableSchema(f"it is not valid Protobuf ({str(error)[:200]})") from None

    def _add(self, name: str, file: FileDescriptorProto) -> None:
        self._add_built_in(file.dependency)
        file.name, self._files[name] = name, file
        self._pool.Add(file)

    def _add_built_in(self, names: Collection[str]) -> None:
        for name in names:
            if name not in self._files and (file := _built_in(name)):
                self._add(name, file)

    def _compile(self, source: str) -> FileDescriptorProto:
        self._add_built_in(_IMPORT.findall(source))
        with tempfile.TemporaryDirectory() as directory:
            Path(directory, _OWN_FILE).write_text(source, encoding="utf-8")
            Path(directory, "in").write_bytes(FileDescriptorSet(file=self._files.values()).SerializeToString())
            # In a process of its own, since protoc writes its errors only to standard error.
            options = ["--proto_path=.", "--descriptor_set_in=in", "--descriptor_set_out=out", _OWN_FILE]
            command = [sys.executable, "-m", "grpc_tools.protoc", *options]
            done = subprocess.run(command, cwd=directory, capture_output=True, text=True)
            if done.returncode < 0 or "Traceback" in done.stderr:  # no fault of the schema's
                raise Unavailable(f"cannot run protoc (status {done.returncode}); check the extra `registry`")
            if done.returncode:
                raise ValueError(done.stderr.strip())
            return FileDescriptorSet.FromString(Path(directory, "out").read_bytes()).file[0]

    def frame_end(self, value: bytes, id_end: int) -> int:
        return _message_indexes(value, id_end)[1]

    def reader(self, paths: Collection[str], selector: bytes) -> Reader:
        file = self._files[_OWN_FILE]
        names, choices = [file.package] if file.package else [], file.message_type
        for index in _message_indexes(selector, 0)[0]:
            if index >= len(choices):
                raise InvalidInput(_UNFIT)
            names, choices = [*names, choices[index].name], choices[index].nested_type
        descriptor = self._pool.FindMessageTypeByName(".".join(names))
        routes = {path: route_of(path) for path in paths}
        parse, get = self._batch_parser(descriptor), message_getter(descriptor, routes.values())

        def read(payloads: Sequence[bytes]) -> dict[str, list[Any]]:
            try:
                found = get(parse(payloads)) | {(TYPE_PATH,): [descriptor.full_name] * len(payloads)}
            except (DecodeError, RecursionError) as error:
                raise ValueError from error
            return {path: found[route] for path, route in routes.items()}

        return batch_reader(read, paths, _UNFIT)

    def _batch_parser(self, descriptor: Descriptor) -> Callable[[Sequence[bytes]], list[Any]]:
        """Return a function that parses payloads as the items of one message.

        Each message that is parsed alone takes its own memory, and protobuf empties the heap after 10,000 of those.
        """
        package = f"stream_nb_batch.{descriptor.full_name}"
        file = FileDescriptorProto(name=package, package=package, dependency=[_OWN_FILE])
        items = {"name": "items", "number": 1, "label": "LABEL_REPEATED", "type": "TYPE_BYTES"}
        parsed = {**items, "type": "TYPE_MESSAGE", "type_name": f".{descriptor.full_name}"}
        file.message_type.add(name="Payloads", field=[items])
        file.message_type.add(name="Messages", field=[parsed])
        types = self._pool.AddSerializedFile(file.SerializeToString()).message_types_by_name
        payloads, messages = GetMessageClass(types["Payloads"]), GetMessageClass(types["Messages"])
        return lambda values: messages.FromString(payloads(items=values).SerializeToString()).items[:]


def _decoded(content: str) -> FileDescriptorProto:
    return FileDescriptorProto.FromString(base64.b64decode(content, validate=True))


def _message_indexes(value: bytes, at: int) -> tuple[list[int], int]:
    """Return the place of a record's message among the schema's nested ones, and where that list ends.

    The list is zigzag varints: its length, then its items. A length of 0 stands for [0].
    """
    numbers: list[int] = []
    number = shift = 0
    for end, byte in enumerate(value[at : at + 100], at + 1):
        number, shift = number | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            numbers.append(number >> 1)
            number = shift = 0
            if len(numbers) > numbers[0]:
                return numbers[1:] or [0], end
    raise InvalidInput(_UNFIT)
