"""Receiving responses, and merging fetches."""

import asyncio
import random

import pytest
import uvloop

from stream_nb.kafka.records import PartitionFetch
from stream_nb.worker.responses import ResponseProtocol
from stream_nb.worker.transport import Fetch


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
@pytest.mark.parametrize("ending", [b"", b"\0\0", b"\0\0\0\x09half", b"\xff\xff\xff\xff"])
def test_responses_arrive_whole_however_they_are_cut(run, ending):
    chance = random.Random(0)
    responses = [chance.randbytes(size) for size in (5, 0, 1, 3_000_000, 4, 0, 70_000)]

    async def serve(_, writer):
        data, at = b"".join(len(own).to_bytes(4) + own for own in responses) + ending, 0
        while at < len(data):
            writer.write(data[at : (at := at + chance.choice([1, 2, 3, 500_000]))])
            await asyncio.sleep(0.001)
        writer.close()

    async def receive():
        loop, reader = asyncio.get_running_loop(), asyncio.StreamReader()
        closed = loop.create_future()

        async def read():
            return await reader.readexactly(int.from_bytes(await reader.readexactly(4)))

        async with await asyncio.start_server(serve, "127.0.0.1") as server, asyncio.timeout(30):
            protocol = ResponseProtocol(closed, reader, loop=loop)
            await loop.create_connection(lambda: protocol, *server.sockets[0].getsockname())
            assert [await read() for _ in responses] == responses
            with pytest.raises((EOFError, ValueError)):
                await read()
            await closed

    run(receive())


def test_a_merged_fetch_names_each_partition_once():
    fetch = Fetch((0, 0), [PartitionFetch("t", 0, 5, 7, ["a"]), PartitionFetch("t", 1, 3, 3, ())], [("t", 0)])
    runs = [PartitionFetch("u", 0, 0, 1, ["b"]), PartitionFetch("t", 0, 7, 9, ["c"]), PartitionFetch("t", 1, 3, 4, ())]
    fetch.extend(Fetch((0, 0), runs, [("u", 0), ("t", 0)]))
    assert fetch.runs == [("t", 0, 5, 9, ["a", "c"]), ("t", 1, 3, 4, []), ("u", 0, 0, 1, ["b"])]
    assert sorted(fetch.served) == [("t", 0), ("u", 0)]
