"""An input's `id_prefix`, which keeps its ids apart from those of other inputs."""

from collections.abc import Sequence

from stream_nb.errors import InvalidInput
from stream_nb.messages.decoding import Decoder
from stream_nb.messages.inputs import MAX_ID_LENGTH, Message, as_name


class PrefixedDecoder(Decoder[Message]):
    """Puts the prefix before each id that another decoder reads. A message without an id stays without."""

    def __init__(self, decoder: Decoder[Message], prefix: str) -> None:
        self._decoder: Decoder[Message] = decoder
        self._prefix, self.reads_keys = prefix, decoder.reads_keys

    def decode(self, key: bytes | None, value: bytes) -> Message:
        return self._prefixed(self._decoder.decode(key, value))

    def stand_in(self, key: bytes | None, value: bytes) -> Message:
        message = self._decoder.stand_in(key, value)
        try:
            return self._prefixed(message)
        except InvalidInput:
            return type(message)()

    def decode_all(
        self, keys: Sequence[bytes | None] | None, values: Sequence[bytes]
    ) -> tuple[list[Message], dict[int, str]]:
        messages, errors = self._decoder.decode_all(keys, values)
        for index, message in enumerate(messages):
            try:
                self._prefixed(message)
            except InvalidInput as error:
                messages[index] = type(message)()
                errors.setdefault(index, str(error))
        return messages, errors

    def _prefixed(self, message: Message) -> Message:
        if id := as_name(message.id):
            message.id = self._prefix + id
            if len(message.id) > MAX_ID_LENGTH:
                raise InvalidInput(f"with its `id_prefix`, the id is over {MAX_ID_LENGTH} characters; shorten it")
        return message
