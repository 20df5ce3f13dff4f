"""The routes that say where labels came from, and which to doubt."""

from collections.abc import Hashable, Mapping
from functools import partial
from typing import Annotated

from fastapi import FastAPI, Query, Response

from stream_nb.ledger.source_records import SourceRecord
from stream_nb.ledger.sources import review_sources
from stream_nb.ledger.suspects import Suspect, find_suspects
from stream_nb.service.admin.provenance import (
    History,
    Sources,
    Suspects,
    live_ledger,
    models_with_ledgers,
    read_history,
)
from stream_nb.service.deployment import Deployment
from stream_nb.store.ledger import RedisLedger
from stream_nb.store.replica import Replica
from stream_nb.web.ledgers import Ledgers
from stream_nb.web.recent_answers import RecentAnswers
from stream_nb.web.replies import JsonReply
from stream_nb.web.schema import Shapes

MAX_SUSPECTS = 1000
ALWAYS_FRESH = 50_000  # ids; an answer about a larger ledger is kept for a while, though labels arrive

OnlyModel = Annotated[str | None, Query(description="Only this model. Default: all of them.")]


def add_provenance(
    app: FastAPI, shapes: Shapes, deployment: Deployment, replicas: Mapping[str, Replica], views: Ledgers
) -> None:
    records, doubted = RecentAnswers[dict[str, SourceRecord]](), RecentAnswers[list[Suspect]]()

    def ledgers(only: str | None) -> dict[str, RedisLedger]:
        return {name: live_ledger(deployment, name, replicas) for name in models_with_ledgers(deployment, only)}

    @app.get("/v1/sources", **shapes.route(Sources))
    def sources(model: OnlyModel = None) -> Response:
        """Each source's record, the flagged ones first. Labels without a source are under the empty name."""
        found = Sources({})
        for name, ledger in ledgers(model).items():
            found.models[name] = records.get(_edition(ledger), partial(review_sources, ledger))
        return JsonReply(found)

    @app.get("/v1/suspects", **shapes.route(Suspects))
    def suspects(model: OnlyModel = None, limit: Annotated[int, Query(ge=1, le=MAX_SUSPECTS)] = 20) -> Response:
        """The labels likeliest to be wrong, worst first."""
        found = Suspects({})
        for name, ledger in ledgers(model).items():
            found.models[name] = doubted.get(_edition(ledger), partial(find_suspects, ledger, MAX_SUSPECTS))[:limit]
        return JsonReply(found)

    @app.get("/v1/history", **shapes.route(History))
    def history(id: Annotated[str, Query(min_length=1)], model: OnlyModel = None) -> Response:
        """Every claim on an id, oldest first, and which one counts."""
        return JsonReply(read_history(deployment, id, model, views.index_of))


def _edition(ledger: RedisLedger) -> Hashable:
    """Return what an answer is cached under. A removal always changes it, so that erased text is never shown."""
    meta = ledger.build.state().meta
    return ledger.build.keys.meta, meta.removed, (meta.version, meta.paged) if meta.ids <= ALWAYS_FRESH else None
