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

DEFAULT_PORT = 9092
PROBE_SECONDS = 2
WRONG_CREDENTIALS = "refused the credentials; correct them in [kafka]"
NOT_SERVING = "listens but does not serve; check that it is up, and `security_protocol` and the credentials in [kafka]"


def diagnose(error: Exception, options: Mapping[str, Any]) -> str:
    addresses = options["bootstrap_servers"]
    kafka = f"Kafka at {','.join(addresses)}"
    if isinstance(error, errors.SaslAuthenticationFailedError):
        return f"{kafka} {WRONG_CREDENTIALS}"
    if isinstance(error, errors.AuthorizationError):
        return f"{kafka} denies these credentials access ({type(error).__name__}); grant it in the brokers' ACLs"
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

    async def log_in() -> None:
        security = {name: value for name, value in options.items() if name.startswith(("sasl_", "ssl_", "security_"))}
        connection = AIOKafkaConnection(*broker, request_timeout_ms=PROBE_SECONDS * 1000, **security)
        try:
            await connection.connect()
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
