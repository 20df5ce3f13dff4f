"""The routes under /v1 that the console's pages are made from."""

from typing import Annotated

from fastapi import FastAPI, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from msgspec import Meta, Struct

from stream_nb.clock import now
from stream_nb.ledger.exclusions import Removals
from stream_nb.service.deployment import Deployment
from stream_nb.service.erased_records import Identity
from stream_nb.service.learning.copies import Original
from stream_nb.spec import ModelSpec
from stream_nb.web.api import ModelName
from stream_nb.web.bodies import MAX_LIST, decode, read_body
from stream_nb.web.feed import Feed
from stream_nb.web.label_states import LabelState, LabelStates
from stream_nb.web.labels import Placed
from stream_nb.web.ledgers import Decision
from stream_nb.web.letter_groups import DeadLetterCounter, LetterGroups
from stream_nb.web.replies import JsonReply
from stream_nb.web.schema import Shapes
from stream_nb.web.work_list import Order, Page, View, WorkList

SOURCE_GROUP = "console"
MAX_PAGE = 100


class ModelChoice(Struct):
    """What the console needs to label for one model."""

    label_key: str
    classes: list[str]
    closed: bool
    has_policy: bool
    thresholds: dict[str, dict[str, float]]


class Setup(Struct):
    name: str
    now: int
    source_prefix: str
    ranked_sources: list[str]
    models: dict[str, ModelChoice]


class Shown(Struct):
    """A document that is on the page."""

    id: str
    scored: Original | None = None
    author: str | None = None

    def is_erased(self, removals: Removals) -> bool:
        authors = [self.author] if self.author else []
        return self.scored is not None and Identity(self.scored, [self.id], authors).is_erased(removals)


class Standing(Struct):
    erased: bool
    labeled: Decision | None


Receipts = Annotated[list[Placed], Meta(max_length=MAX_LIST)]
Documents = Annotated[list[Shown], Meta(max_length=MAX_LIST)]


def add_console(app: FastAPI, shapes: Shapes, deployment: Deployment, feed: Feed) -> None:
    settings, ledgers = deployment.settings, feed.ledgers
    work, states = WorkList(deployment, feed.documents, ledgers, feed), LabelStates(deployment, ledgers, feed)
    letters = DeadLetterCounter(deployment)

    def choice(name: str, spec: ModelSpec) -> ModelChoice:
        classes, policy = list(spec.classes) or feed.classes(name), spec.policy
        thresholds = {"block": policy.block, "review": policy.review} if policy else {}
        return ModelChoice(settings.learns(name), classes, bool(spec.classes), policy is not None, thresholds)

    @app.get("/v1/console", **shapes.route(Setup))
    def console_setup() -> Response:
        """The models with their classes, the server's time, and how to name a source. Needs no Kafka or Redis."""
        models = {name: choice(name, spec) for name, spec in settings.models.items()}
        prefix = f"{SOURCE_GROUP}:" if f"{SOURCE_GROUP}:*" in settings.sources else ""
        return JsonReply(Setup(settings.name, now(), prefix, list(settings.sources), models))

    @app.get("/v1/work", **shapes.route(Page))
    def work_list(
        model: ModelName = None,
        view: Annotated[View, Query(description="`work`: unlabeled `review` and `audit` documents.")] = "work",
        order: Annotated[Order, Query(description="`least_sure`: the two likeliest classes are closest.")] = "newest",
        cursor: Annotated[str | None, Query(description="The `next` of the page before.")] = None,
        limit: Annotated[int, Query(ge=1, le=MAX_PAGE, description="Cards on the page.")] = 30,
    ) -> Response:
        """A page of the documents that wait for a label, near-copies together, or of another view of the predictions.

        Each request searches further back for a moment. Follow `next` until it is null, even past an empty page.
        """
        return JsonReply(work.page(settings.model_named(model), view, order, cursor, limit))

    receipt = {"id": "c1", "source": "ada", "timestamp": 1_800_000_000_000, "partition": 0, "offset": 7}

    @app.post("/v1/labels/states", **shapes.route(list[LabelState], Receipts, [receipt]))
    async def label_states(request: Request, model: ModelName = None) -> Response:
        """What a model has made of the labels that these receipts name, in their order."""
        asked = decode(await read_body(request, settings), Receipts)
        return JsonReply(await run_in_threadpool(states.of, settings.model_named(model), asked))

    def standings(model: str, asked: list[Shown]) -> list[Standing]:
        deployment.control.refresh()
        ledger, found = ledgers.view(model), []
        decisions = ledger.decisions([shown.id for shown in asked])
        for shown in asked:
            erased = shown.is_erased(ledger.removals)
            found.append(Standing(erased, None if erased else decisions.get(shown.id)))
        return found

    @app.post("/v1/decisions", **shapes.route(list[Standing], Documents, [{"id": "c1"}]))
    async def decisions(request: Request, model: ModelName = None) -> Response:
        """For each of these documents, the label that counts now, and whether it has been erased."""
        asked = decode(await read_body(request, settings), Documents)
        return JsonReply(await run_in_threadpool(standings, settings.model_named(model), asked))

    @app.get("/v1/dead-letters/groups", **shapes.route(LetterGroups))
    def dead_letter_groups() -> Response:
        """The dead letters by reason, with counts and the latest of each. Each request counts further back."""
        return JsonReply(letters.groups())
