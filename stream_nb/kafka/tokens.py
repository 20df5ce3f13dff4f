"""Tokens for SASL OAUTHBEARER, from an OAuth 2 endpoint or from AWS's signer, for both client libraries."""

import asyncio
import base64
import ssl
import threading
import time
from collections.abc import Callable, Mapping
from functools import partial
from http.client import HTTPException
from typing import Annotated, Any
from urllib.error import HTTPError
from urllib.parse import quote_plus, urlencode, urlsplit
from urllib.request import HTTPRedirectHandler, HTTPSHandler, ProxyHandler, Request, build_opener

import msgspec
from kafka.errors import SaslAuthenticationFailedError
from kafka.net.sasl.oauth import AbstractTokenProvider

from stream_nb.errors import InvalidInput, Unavailable
from stream_nb.settings import KafkaSecurity, Settings

PROVIDER = "sasl_oauth_token_provider"  # the option's name in both libraries
REQUEST_SECONDS = 3  # less than a client waits for its first connection
RETRY_SECONDS = 1
LARGEST_REPLY = 1_000_000


class Token(msgspec.Struct):
    """As a token endpoint sends it."""

    access_token: Annotated[str, msgspec.Meta(pattern=r"^[!-~]+\Z")]
    expires_in: Annotated[float, msgspec.Meta(gt=0)] = 60  # seconds


class Tokens(AbstractTokenProvider):  # type: ignore[misc]
    """Reuses a token for half of its life, and for the rest too if no new one can be had. Thread-safe."""

    def __init__(self, fetch: Callable[[], Token], extensions: Mapping[str, str]) -> None:
        self._fetch, self._extensions = fetch, dict(extensions)
        self._lock = threading.Lock()
        self._token, self._renew_at, self._expires_at = "", 0.0, 0.0  # the wall clock, which goes on during a suspend
        self._failure = ""

    def token(self) -> str:
        with self._lock:
            if (began := time.time()) >= self._renew_at:
                try:
                    new = self._fetch()
                except Unavailable as error:
                    self._failure, self._renew_at = str(error), time.time() + RETRY_SECONDS
                else:
                    self._token, self._failure = new.access_token, ""
                    self._renew_at, self._expires_at = began + new.expires_in / 2, began + new.expires_in
            if failure := self.failure:
                raise SaslAuthenticationFailedError(failure)
            return self._token

    @property
    def failure(self) -> str:
        """Return why there is no valid token, or ''."""
        return self._failure if time.time() >= self._expires_at else ""

    def extensions(self) -> dict[str, str]:
        return self._extensions


def token_options(settings: Settings) -> dict[str, Any]:
    """Return kafka-python's options for a mechanism that uses tokens. MSK IAM is OAUTHBEARER with a signed URL."""
    security = settings.kafka
    fetch = _aws_signer(settings) if security.sasl_mechanism == "AWS_MSK_IAM" else partial(_request_token, security)
    return {"sasl_mechanism": "OAUTHBEARER", PROVIDER: Tokens(fetch, security.sasl_extensions)}


def for_aiokafka(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the same connection options with a token provider that never blocks the event loop."""
    if PROVIDER not in options:
        return dict(options)
    from aiokafka.abc import AbstractTokenProvider as AsyncProvider  # here, since light commands need no aiokafka
    from aiokafka.errors import KafkaConnectionError

    tokens: Tokens = options[PROVIDER]

    class AsyncTokens(AsyncProvider):  # type: ignore[misc]
        async def token(self) -> str:
            try:
                return await asyncio.to_thread(tokens.token)
            except SaslAuthenticationFailedError:
                raise KafkaConnectionError(tokens.failure) from None  # which the library retries

        def extensions(self) -> dict[str, str]:
            return tokens.extensions()

    return {**options, PROVIDER: AsyncTokens()}


class _NoRedirects(HTTPRedirectHandler):
    def redirect_request(self, *_: Any) -> None:
        """Refuse, since the secret would go along to the other host."""


def _request_token(security: KafkaSecurity) -> Token:
    """Use the client credentials grant (RFC 6749, section 4.4)."""
    url = urlsplit(security.token_url or "")
    endpoint = f"the token endpoint at {url.netloc.rpartition('@')[2]}"
    form = {"grant_type": "client_credentials"} | ({"scope": security.scope} if security.scope else {})
    login = f"{quote_plus(security.client_id or '')}:{quote_plus(security.client_secret or '')}"
    headers = {"Authorization": f"Basic {base64.b64encode(login.encode()).decode()}", "Accept": "application/json"}
    try:
        trust = ssl.create_default_context()
        if security.ca_file:
            trust.load_verify_locations(security.ca_file)
        proxies = ProxyHandler(None if url.scheme == "https" else {})  # a proxy could read a plain request
        opener = build_opener(_NoRedirects, proxies, HTTPSHandler(context=trust))
        with opener.open(Request(url.geturl(), urlencode(form).encode(), headers), timeout=REQUEST_SECONDS) as reply:
            return msgspec.json.decode(reply.read(LARGEST_REPLY), type=Token, strict=False)
    except HTTPError as error:
        error.close()
        remedy = "check `token_url`, `client_id`, `client_secret` and `scope` in [kafka]"
        raise Unavailable(f"{endpoint} gave no token (HTTP {error.code}); {remedy}") from None
    except (OSError, HTTPException) as error:
        cause = getattr(error, "reason", None) or type(error).__name__
        raise Unavailable(f"cannot use {endpoint} ({cause}); check that it runs, and `token_url` in [kafka]") from None
    except ValueError:
        raise Unavailable(f"{endpoint} sent no usable `access_token`; check `token_url` in [kafka]") from None


def _aws_signer(settings: Settings) -> Callable[[], Token]:
    try:
        from aws_msk_iam_sasl_signer.MSKAuthTokenProvider import generate_auth_token
        from botocore.exceptions import BotoCoreError, ClientError
    except ImportError:
        raise InvalidInput('AWS_MSK_IAM needs AWS\'s signer; run pip install ".[aws]"') from None
    region = settings.aws_region

    def sign() -> Token:
        try:
            token, expires_at = generate_auth_token(region)
        except (BotoCoreError, ClientError, AttributeError) as error:  # the last, if it finds no credentials
            cause = "no credentials" if isinstance(error, AttributeError) else type(error).__name__
            raise Unavailable(f"cannot sign in to AWS ({cause}); give this process an IAM role or keys") from None
        return Token(token, expires_at / 1000 - time.time())

    return sign
