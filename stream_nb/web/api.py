"""The routes under /v1. Those that wait for Kafka or Redis are plain functions, which FastAPI runs on threads."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Annotated, Literal

from fastapi import FastAPI, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from msgspec import Meta, Struct

from stream_nb.errors import InvalidInput
from stream_nb.messages.inputs import MAX_NAME_LENGTH, Unlabeled, typed_time
from stream_nb.messages.prediction import EvidenceMode, Prediction
from stream_nb.model.evidence import Evidence
from stream_nb.service.admin import queries, removal
from stream_nb.service.admin.status import Status, read_status
from stream_nb.service.deployment import Deployment
from stream_nb.spec import ModelSpec
from stream_nb.web.bodies import MAX_LIST, decode, read_body
from stream_nb.web.feed import MAX_SHOWN, Explained, Feed, SetAside
from stream_nb.web.labels import Labeler, Placed, Receipt, Sent
from stream_nb.web.recent_answers import RecentAnswers
from stream_nb.web.replies import JsonReply
from stream_nb.web.schema import Shapes
from stream_nb.web.scoring import Scorer

PREDICT_PATH = "/v1/predict"
MAX_TOP = 200
EVIDENCE_MODES: dict[str, EvidenceMode] = {"true": "always", "false": "never"}
EVIDENCE_MODES |= {"always": "always", "never": "never", "flagged": "flagged"}
PREDICT_PARAMETERS = [
    {"in": "query", "name": name, "description": description, "schema": {"type": "string", **schema}}
    for name, description, schema in (
        ("model", "Only this model. Default: all of them.", {}),
        ("evidence", "Default: the `evidence` setting.", {"enum": list(EVIDENCE_MODES)}),
    )
]
EXAMPLE = {"id": "c1", "text": "Claim your free prize"}

Handler = Callable[[Request], Awaitable[Response]]
ModelName = Annotated[str | None, Query(description="Default: the model named `default`, else the first.")]
Undone = Receipt | Annotated[list[Receipt], Meta(max_length=MAX_LIST)]
Shown = Annotated[int, Query(ge=1, le=MAX_SHOWN, description="The most to list.")]
OnlyAction = Annotated[Literal["allow", "review", "block", "audit"] | None, Query(description="Default: all.")]
Moment = Annotated[str | None, Query(max_length=50, description="ISO 8601 with a zone, or epoch milliseconds.")]


class Predictions(Struct):
    predictions: list[Prediction]


class Receipts(Struct):
    labels: list[Placed]


class Latest(Struct):
    predictions: list[Explained]


class DeadLetters(Struct):
    dead_letters: list[SetAside]


def add_scoring(app: FastAPI, shapes: Shapes, deployment: Deployment, scorer: Scorer, feed: Feed) -> Handler:
    """Add the scoring routes. Return the handler of PREDICT_PATH, which can be called without FastAPI."""
    settings = deployment.settings
    documents = Unlabeled | Annotated[list[Unlabeled], Meta(max_length=MAX_LIST)]

    @app.post(PREDICT_PATH, **shapes.route(Predictions, documents, EXAMPLE, parameters=PREDICT_PARAMETERS))
    async def predict(request: Request) -> Response:
        """Scores a document or a list: one prediction per document and model, in the documents' order.

        A document with no `id` gets its index in the list. Nothing is stored.
        """
        asked: Mapping[str, str] = request.query_params if request.scope["query_string"] else {}
        evidence = EVIDENCE_MODES.get(asked.get("evidence", settings.evidence))
        if evidence is None:
            raise InvalidInput(f"`evidence` must be one of {', '.join(EVIDENCE_MODES)}")
        return JsonReply(await scorer.answer(await read_body(request, settings), asked.get("model"), evidence))

    @app.post("/v1/explain", **shapes.route(Explained, Unlabeled, EXAMPLE))
    async def explain(request: Request, model: ModelName = None) -> Response:
        """Scores one document, and marks the evidence in its text."""
        name, found = settings.model_named(model), scorer.documents(await read_body(request, settings))
        if len(found) != 1:
            raise InvalidInput("this takes one document; send a list to /v1/predict")
        return JsonReply(await run_in_threadpool(feed.explain, name, scorer.models(name)[name], found[0]))

    return predict


def add_labeling(app: FastAPI, shapes: Shapes, deployment: Deployment, feed: Feed) -> None:
    settings, labeler = deployment.settings, Labeler(deployment, feed.ledgers)
    labels = Sent | Annotated[list[Sent], Meta(max_length=MAX_LIST)]

    @app.post("/v1/labels", **shapes.route(Receipts, labels, EXAMPLE | {"label": "spam", "source": "ada"}))
    async def send_labels(request: Request) -> Response:
        """Publishes a labeled message or a list, each with a `source`, and answers once Kafka has acknowledged them.

        If one is invalid, none is sent.
        """
        return JsonReply(Receipts(await run_in_threadpool(labeler.send, await read_body(request, settings))))

    example = {"id": "c1", "source": "ada", "timestamp": 1_800_000_000_000}

    @app.post("/v1/labels/undo", **shapes.route(Undone, Undone, example))
    async def undo_label(request: Request) -> Response:
        """Takes back the one label that a receipt from /v1/labels names. Whatever it overruled counts again.

        Given a list of receipts, it answers with those that matched a label.
        """
        asked = decode(await read_body(request, settings), Undone)
        undone = await run_in_threadpool(labeler.undo, asked if isinstance(asked, list) else [asked])
        return JsonReply(undone if isinstance(asked, list) else asked)

    @app.get("/v1/rollback/preview", **shapes.route(removal.Preview))
    def preview_rollback(
        source: Annotated[str, Query(min_length=1, max_length=MAX_NAME_LENGTH, description="Whose labels.")],
        since: Moment = None,
        until: Moment = None,
    ) -> Response:
        """What `stream-nb rollback` would remove. Changes nothing."""
        span = typed_time(since), typed_time(until)
        return JsonReply(removal.preview(deployment, removal.plan_rollback(deployment, source, *span)))


def add_queries(app: FastAPI, shapes: Shapes, deployment: Deployment, scorer: Scorer, feed: Feed) -> None:
    settings, rankings = deployment.settings, RecentAnswers[dict[str, list[Evidence]]]()

    @app.get("/v1/status", **shapes.route(Status))
    def status() -> Response:
        """What `stream-nb status --json` prints: each model's size and quality, and the lag."""
        return JsonReply(read_status(deployment))

    @app.get("/v1/models", **shapes.route(dict[str, ModelSpec]))
    async def models() -> Response:
        """Each model's settings."""
        return JsonReply(settings.models)

    @app.get("/v1/top", **shapes.route(dict[str, list[Evidence]]))
    def top_features(
        model: ModelName = None,
        limit: Annotated[int, Query(ge=1, le=MAX_TOP, description="Features for each class.")] = 20,
    ) -> Response:
        """Each class's features, by their log-likelihood ratio against the other classes."""
        name = settings.model_named(model)
        live = scorer.models(name)[name]
        removed = deployment.catalogs[name].require(scoring=True).state().meta.removed  # an erasure shows at once
        return JsonReply(rankings.get((name, limit, removed), lambda: queries.top(deployment, name, live, limit)))

    @app.get("/v1/predictions", **shapes.route(Latest))
    def latest_predictions(model: ModelName = None, action: OnlyAction = None, limit: Shown = 50) -> Response:
        """The newest records of the predictions topic, with their documents and the evidence marked in them."""
        return JsonReply(Latest(feed.predictions(settings.model_named(model), action, limit)))

    @app.get("/v1/dead-letters", **shapes.route(DeadLetters))
    def dead_letters(limit: Shown = 50) -> Response:
        """The newest records that could not be processed, and why."""
        return JsonReply(DeadLetters(feed.dead_letters(limit)))
