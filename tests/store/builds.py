"""Builds in a real Redis, with no Kafka and no worker."""

import uuid

from stream_nb.features.vectors.embedding import pinned
from stream_nb.spec import Recipe
from stream_nb.store.catalog import Catalog
from stream_nb.store.state import Fence, Plan

RANKS = {"moderator": 5, "file": -1}
LOG = "labeled 0"


def staging(database, spec):
    plan = Plan(0, pinned(Recipe.of(spec, "default", RANKS)), "control 0", 0, {})
    return Catalog(database, uuid.uuid4().hex, "default").staging(plan, Fence(0), {})


def way_back(database, keys):
    """A function that takes these keys back to this moment."""
    dumps = {key: database.call("DUMP", key) for key in keys}

    def go_back():
        database.call("DEL", *keys)
        for key, dump in dumps.items():
            if dump is not None:
                database.call("RESTORE", key, 0, dump)

    return go_back
