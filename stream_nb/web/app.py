"""The web application."""

from collections.abc import Mapping

from fastapi import FastAPI, Request, Response
from starlette.types import ASGIApp

from stream_nb.errors import StreamNBError, Unavailable
from stream_nb.service.deployment import Deployment
from stream_nb.store.replica import Replica
from stream_nb.web.access import Access
from stream_nb.web.bodies import read_body
from stream_nb.web.replies import JsonReply, Refused
from stream_nb.web.scoring import Scorer


def create_app(deployment: Deployment, replicas: Mapping[str, Replica]) -> ASGIApp:
    app, settings = FastAPI(docs_url=None, redoc_url=None), deployment.settings
    scorer = Scorer(settings, replicas)

    @app.post("/v1/predict")
    async def predict(request: Request) -> Response:
        return JsonReply(await scorer.answer(await read_body(request, settings), None, settings.evidence))

    @app.get("/healthz")
    async def health() -> Response:
        return JsonReply({"status": "ok"})

    @app.exception_handler(StreamNBError)
    async def refuse(request: Request, error: StreamNBError) -> Response:
        status = 503 if isinstance(error, Unavailable) else 422
        return (error if isinstance(error, Refused) else Refused(status, str(error))).reply()

    return Access(app, settings.token, ())
