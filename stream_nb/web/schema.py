"""The OpenAPI description. Bodies are msgspec types, whose schemas FastAPI cannot derive by itself."""

import tomllib
from pathlib import Path
from typing import Annotated, Any

import msgspec
from fastapi import FastAPI

from stream_nb.documents import MAX_VECTOR
from stream_nb.web.replies import Problem

_REFERENCE = "#/components/schemas/{name}"
_FIELD_DESCRIPTIONS = Path(__file__).with_name("field_descriptions.toml")
_PROBLEMS = {
    401: "The token is missing or wrong.",
    403: "With no token: the Host is not a loopback one, or another web page sent the request.",
    404: "Nothing matches. Nothing was done.",
    409: "The model cannot answer this as it is.",
    413: "Past a limit.",
    422: "Invalid input. Nothing was done.",
    503: "Kafka, Redis or the model is not ready. Try again after Retry-After seconds.",
}


class Shapes:
    def __init__(self) -> None:
        self._components: dict[str, Any] = {}

    def route(self, answer: Any, body: Any = None, example: object = None, **operation: Any) -> dict[str, Any]:
        """Return the options for a route's decorator that describe its answer and body."""
        responses = {200: {"description": "Done.", **self._content(answer)}}
        responses |= {status: {"description": why, **self._content(Problem)} for status, why in _PROBLEMS.items()}
        if body is not None:
            operation["requestBody"] = {"required": True, **self._content(body, example=example)}
        return {"responses": responses, "openapi_extra": operation}

    def add_to(self, app: FastAPI) -> None:
        """Add the collected schemas to the app's description. Call it after the last route is added."""
        description, fields = app.openapi(), tomllib.loads(_FIELD_DESCRIPTIONS.read_text(encoding="utf-8"))
        for name, shape in self._components.items():
            texts = fields["any"] | fields.get(name, {})
            for field in shape.get("properties", {}).keys() & texts.keys():
                shape["properties"][field].setdefault("description", texts[field])
        self._components["Sent"]["required"] = ["source"]  # the workers take a message without one
        for name in ("Unlabeled", "Sent"):  # their vector is read only when needed, so it has no type
            vector = msgspec.json.schema(Annotated[list[float], msgspec.Meta(max_length=MAX_VECTOR)] | None)
            self._components[name]["properties"]["vector"].update(vector)
        bearer = {"type": "http", "scheme": "bearer", "description": "STREAM_NB_TOKEN, where the server has one."}
        description["components"] = {"schemas": self._components, "securitySchemes": {"token": bearer}}
        description["security"] = [{"token": []}, {}]

    def _content(self, shape: Any, **more: object) -> dict[str, Any]:
        (schema,), components = msgspec.json.schema_components([shape], ref_template=_REFERENCE)
        self._components |= components
        return {"content": {"application/json": {"schema": schema, **more}}}
