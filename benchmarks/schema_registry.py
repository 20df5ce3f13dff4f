"""A stand-in for a schema registry: the part of Confluent's REST API that serializers and stream-nb call."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import unquote, urlsplit
from uuid import uuid4

NOT_FOUND = 404, {"error_code": 40403, "message": "Schema not found"}


class StandInRegistry:
    """Serves each schema as it was registered. Set `failure` to an HTTP status to have every request get that."""

    def __init__(self, login: str | None = None) -> None:
        self.schemas: list[dict[str, Any]] = []
        self.subjects: dict[str, list[dict[str, Any]]] = {}
        self.failure: int | None = None
        self.port = 0
        self._authorization = login and f"Basic {base64.b64encode(login.encode()).decode()}"
        self._server: ThreadingHTTPServer | None = None

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        registry = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                path = [unquote(step) for step in urlsplit(self.path).path.strip("/").split("/")]
                if registry.failure or self.headers.get("Authorization") != registry._authorization:
                    status, answer = registry.failure or 401, "refused"
                else:
                    status, answer = registry._answer(path, json.loads(body) if body else None)
                self.send_response(status)
                self.end_headers()
                self.wfile.write(json.dumps(answer).encode())

            def do_POST(self) -> None:
                self.do_GET()

            def log_message(self, *_: Any) -> None:
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        self.port = self._server.server_port
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self) -> None:
        if server := self._server:
            self._server = None
            server.shutdown()
            server.server_close()

    def register(self, subject: str, posted: dict[str, Any]) -> dict[str, Any]:
        content = {name: posted[name] for name in ("schema", "schemaType", "references") if posted.get(name)}
        if content.get("schemaType") == "AVRO":
            del content["schemaType"]  # the default, which a registry leaves out
        same = [schema for schema in self.schemas if content.items() <= schema.items()]
        schema = same[0] if same else {**content, "id": len(self.schemas) + 1, "guid": str(uuid4())}
        self.schemas += [] if same else [schema]
        versions = self.subjects.setdefault(subject, [])
        versions += [] if schema in versions else [schema]
        return {**schema, "subject": subject, "version": versions.index(schema) + 1}

    def _answer(self, path: list[str], posted: Any) -> tuple[int, Any]:
        match path:
            case ["subjects"]:
                return 200, list(self.subjects)
            case ["subjects", subject] | ["subjects", subject, "versions"] if posted:
                return 200, self.register(subject, posted)
            case ["subjects", subject, "versions", version] if int(version) <= len(self.subjects.get(subject, ())):
                return 200, {**self.subjects[subject][int(version) - 1], "subject": subject, "version": int(version)}
            case ["schemas", "ids" | "guids", id]:
                found = [schema for schema in self.schemas if id in (str(schema["id"]), schema["guid"])]
                return (200, found[0]) if found else NOT_FOUND
            case ["associations", *_]:
                return 200, []
        return NOT_FOUND
