"""Explains in one line why Kafka cannot be used. kafka-python reports most failed connections as time-outs."""

import asyncio
import socket
import ssl
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from kafka import errors

from stream_nb.kafka.tokens import PROVIDER, for_aiokafka

DEFAULT_PORT = 9092
PROBE_SECONDS = 2
WRONG_CREDENTIALS = "refused the credentials; correct them in [kafka]"
NOT_SERVING = "listens but does not serve; check that it is up, and `security_protocol` and the credentials in [kafka]"


def diagnose(error: Exception, options: Mapping[str, Any]) -> str:
    addresses = options["bootstrap_servers"]
    kafka = f"Kafka at {','.join(addresses)}"
    if PROVIDER in options and (no_token := options[PROVIDER].failure):
        return str(no_token)
    if isinstance(error, errors.SaslAuthenticationFailedError):
        return f"{kafka} {WRONG_CREDENTIALS}"
    if isinstance(error, errors.BrokerResponseError) and not isinstance(error, errors.RequestTimedOutError):
        return f"{kafka} {refusal(error)}"
    for address in addresses if "Unable to bootstrap" in str(error) else ():
        with suppress(OSError, ValueError):  # nothing listens there
            parts = urlsplit(f"//{address}")
            broker = parts.hostname or "", parts.port or DEFAULT_PORT
            fault = _tls_fault(broker, options.get("ssl_context")) or _sasl_fault(broker, options)
            return f"{kafka} {fault or NOT_SERVING}"
    return (
        f"cannot use {kafka} ({type(error).__name__}); "
        "check that it runs (`stream-nb dev` starts one), `brokers`, and [kafka]"
    )


def refusal(error: Exception) -> str:
    """Describe a broker's refusal, from either library, with the reason that it gave or its error code's meaning."""
    name, given = type(error).__name__, error.args[0] if error.args else None
    given = ", ".join(sorted(given)) if isinstance(given, set) else " ".join(str(given or "").split())
    if "Authorization" in name:
        return f"denies these credentials access ({name}{given and ': '}{given:.300}); grant it in the brokers' ACLs"
    meaning = getattr(errors.for_code(getattr(error, "errno", -1)), "description", "")
    reason = given if " " in given else f"{given}{given and ': '}{meaning}"  # one word is a topic's or group's name
    return f"refuses a request ({name}: {reason:.300}); check the topic's settings, and run `stream-nb doctor`"


def failure_reason(error: Exception) -> str:
    """Describe one of aiokafka's errors, with its remedy."""
    if getattr(error, "errno", None) and not isinstance(error, OSError):
        return f"Kafka {refusal(error)}"
    return f"Kafka does not answer ({type(error).__name__}); run `stream-nb doctor`"


def _tls_fault(broker: tuple[str, int], context: ssl.SSLContext | None) -> str | None:
    with socket.create_connection(broker, PROBE_SECONDS) as plain:
        if context is None:
            return None
        try:
            secured = context.wrap_socket(plain, server_hostname=broker[0])
        except ssl.SSLCertVerificationError as error:
            cause = error.verify_message.rstrip(".")
            return f"answers, but its certificate is not trusted ({cause}); check `ca_file` in [kafka], and `brokers`"
        except (ssl.SSLError, ConnectionError):
            return "fails the TLS handshake; check the port, and `security_protocol` and `cert_file` in [kafka]"
        try:
            with secured, suppress(TimeoutError):
                secured.recv(1)  # TLS 1.3 refuses a client only after the handshake
        except (ssl.SSLError, ConnectionError):
            return "wants a client certificate that it trusts; check `cert_file` and `key_file` in [kafka]"
    return None


def _sasl_fault(broker: tuple[str, int], options: Mapping[str, Any]) -> str | None:
    """Return why logging in fails. Uses aiokafka: kafka-python drops an answer if the connection then closes."""
    if "sasl_mechanism" not in options:
        return None
    from aiokafka.conn import AIOKafkaConnection
    from aiokafka.errors import KafkaError, SaslAuthenticationFailed, UnsupportedSaslMechanismError
    from aiokafka.protocol.admin import SaslAuthenticateRequest

    async def log_in() -> None:
        security = {name: value for name, value in options.items() if name.startswith(("sasl_", "ssl_", "security_"))}
        connection = AIOKafkaConnection(*broker, request_timeout_ms=PROBE_SECONDS * 1000, **for_aiokafka(security))
        try:
            await connection.connect()
            # aiokafka takes a token's refusal for success. The broker fails the login once that is acknowledged.
            if PROVIDER in options:
                reply = await connection.send(SaslAuthenticateRequest(b"\x01"))  # RFC 7628, section 3.2.3
                if reply.error_code == SaslAuthenticationFailed.errno:
                    raise SaslAuthenticationFailed
        finally:
            connection.close()

    try:
        with suppress(OSError), ThreadPoolExecutor(1) as thread:  # the caller's thread may have a running loop
            thread.submit(asyncio.run, log_in()).result()
    except SaslAuthenticationFailed:
        return WRONG_CREDENTIALS
    except UnsupportedSaslMechanismError:
        return f"does not offer {options['sasl_mechanism']}; correct `sasl_mechanism` in [kafka]"
    except KafkaError:
        pass
    return None
