"""Access control: the bearer token or, where none is set, only this machine's programs and the console's page."""

import hmac
import ipaddress
from collections.abc import Collection
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.types import ASGIApp, Receive, Scope, Send

from stream_nb.errors import InvalidInput
from stream_nb.web.replies import Refused

HEALTH_PATHS = ("/healthz", "/readyz")  # open to all, since probes send no token and may use any Host header


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def require_token_beyond_loopback(host: str, token: str | None) -> None:
    if not is_loopback(host) and not (token or "").strip():
        raise InvalidInput(
            f"on {host!r} other machines could read documents and send labels; set STREAM_NB_TOKEN, or leave out --host"
        )


@lru_cache(maxsize=16)
def _names_this_machine(host_header: bytes) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host_header.decode()}").hostname or "")
    except ValueError:
        return False


class Access:
    """Middleware that refuses other requests. `public` paths hold no data, so a browser loads them without a token."""

    def __init__(self, app: ASGIApp, token: str | None, public: Collection[str]) -> None:
        self._app, self._token, self._public = app, (token or "").strip().encode(), public

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None if scope["path"] in HEALTH_PATHS else self._refusal(scope["path"], dict(scope["headers"]))
        await (refusal.reply() if refusal else self._app)(scope, receive, send)

    def _refusal(self, path: str, headers: dict[bytes, bytes]) -> Refused | None:
        if self._token:
            scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
            if path in self._public or (scheme.lower() == b"bearer" and hmac.compare_digest(given, self._token)):
                return None
            return Refused(401, "the token is missing or wrong; send `Authorization: Bearer TOKEN`")
        host, origin = headers.get(b"host", b""), headers.get(b"origin")
        if not _names_this_machine(host):  # DNS rebinding: another site's name, pointed at 127.0.0.1
            return Refused(403, "with no token, the Host must be a loopback one; use 127.0.0.1, or set STREAM_NB_TOKEN")
        embedded = headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site") and path not in self._public
        if embedded or origin not in (None, b"http://" + host):
            return Refused(403, "with no token, other web pages are refused; call it from a program, or the console")
        return None
