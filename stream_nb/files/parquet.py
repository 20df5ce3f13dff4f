"""Reads the rows of a Parquet file, with the values that they would have in JSON."""

import math
from collections.abc import Callable, Collection, Iterator
from decimal import Decimal
from itertools import count, repeat
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from stream_nb.files.options import BadFile
from stream_nb.files.records import Names, Record

_ROWS_PER_BATCH = 4096
_BUFFER_BYTES = 1 << 20  # without a buffer, a whole row group is read at once
_PANDAS_INDEX = "__index_level_"


def parquet_rows(data: BinaryIO, needed: Callable[[Names], Collection[str]]) -> Iterator[Record]:
    """Yield each row. Only the columns that `needed` picks from their names are read; the others hold None."""
    try:
        file = pq.ParquetFile(data, buffer_size=_BUFFER_BYTES, pre_buffer=False)
        names = tuple(name for name in file.schema_arrow.names if not name.startswith(_PANDAS_INDEX))
        chosen, numbers = set(needed(names)), count(1)
        for batch in file.iter_batches(_ROWS_PER_BATCH, columns=list(chosen), use_threads=False):
            columns = [_values(batch[name]) if name in chosen else repeat(None, len(batch)) for name in names]
            for values in zip(*columns, strict=True):
                yield next(numbers), names, values
    except (pa.ArrowException, OSError, KeyError, ValueError, OverflowError) as error:
        raise BadFile(f"cannot be read as Parquet ({str(error).strip()[:200]}): copy or write it again") from None


def _values(column: Any) -> list[Any]:
    kind = column.type
    if pa.types.is_dictionary(kind):
        return _values(column.dictionary_decode())
    if pa.types.is_temporal(kind):
        column = column.cast(pa.string())
    elif pa.types.is_float32(kind):  # through its shortest digits, so that 0.1 does not become 0.10000000149
        column = column.cast(pa.string()).cast(pa.float64())
    values: list[Any] = column.to_pylist(maps_as_pydicts="lossy") if pa.types.is_nested(kind) else column.to_pylist()
    plain = pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_integer(kind)
    return values if plain else list(map(_as_json, values))


def _as_json(value: Any) -> Any:
    match value:
        case float():
            return None if math.isnan(value) else value  # numpy and pandas write NaN for a missing value
        case str() | int() | None:
            return value
        case dict():
            return {str(name): _as_json(inner) for name, inner in value.items()}
        case list():
            return list(map(_as_json, value))
        case bytes():
            return value.decode()
        case Decimal():
            return int(value) if value == value.to_integral_value() else float(value)
    return str(value)
