"""Logs as one JSON object a line, holding no document text and no secret."""

import logging
import sys
import time
import traceback
from datetime import UTC, datetime

import msgspec

log = logging.getLogger(__name__)

REPEAT_AFTER = 30.0  # seconds


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
        }
        if record.exc_info and (error := record.exc_info[1]):
            # Leave out the exception's message, which may quote a document.
            frames = traceback.extract_tb(error.__traceback__)
            line["error"] = type(error).__name__
            line["stack"] = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames]
        return msgspec.json.encode(line).decode()


def configure_logging(level: int = logging.INFO) -> None:
    """Send stream-nb's logs to stderr, and silence the libraries'.

    They report an outage hundreds of times a second, and may quote records.
    """
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(JsonFormatter())
    logging.getLogger().handlers = [logging.NullHandler()]
    logging.getLogger().setLevel(logging.CRITICAL)
    own = logging.getLogger("stream_nb")
    own.handlers = [handler]
    own.setLevel(level)


_last_reported: dict[str, float] = {}


def report_outage(error: Exception) -> None:
    warn_now_and_then(str(error).partition(" (")[0], f"{error}. Waiting, and trying again")


def warn_now_and_then(subject: str, message: str) -> None:
    """Log a warning at most once every REPEAT_AFTER seconds for each subject, across all threads."""
    if time.monotonic() > _last_reported.get(subject, -REPEAT_AFTER) + REPEAT_AFTER:
        _last_reported[subject] = time.monotonic()
        log.warning("%s", message)
