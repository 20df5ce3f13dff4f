"""Publishes a file: every row is checked before the first is sent."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from typing import IO, Self

import msgspec

from stream_nb.errors import InvalidInput, StreamNBError, Unavailable
from stream_nb.files.ids import document_identity, is_edit
from stream_nb.files.options import FILE_SOURCE
from stream_nb.files.reader import DocumentFile
from stream_nb.kafka.bulk import Page, publish_pages
from stream_nb.service.deployment import Deployment, Kind
from stream_nb.service.publishing import Publisher

PAGE_RECORDS, PAGE_BYTES = 20_000, 16_000_000
MOST_EDITED_SHARE = 0.1  # of a file's known ids; past it, the file more likely numbers other documents


class Upload:
    """A file's checked records, kept in a temporary file until all can be sent."""

    def __init__(self, deployment: Deployment, file: DocumentFile, kind: Kind) -> None:
        self._deployment, self._file, self._kind = deployment, file, kind
        self.topic, self.total = deployment.settings.topic(kind), 0
        self._page_sizes: list[int] = []

    def __enter__(self) -> Self:
        self._storage: IO[bytes] = tempfile.TemporaryFile()
        return self

    def __exit__(self, *error: object) -> None:
        self._storage.close()

    def check_rows(self, source: str | None, on_checked: Callable[[int], None]) -> None:
        """Read the whole file. Raise InvalidInput for a row that a worker would not accept."""
        for page in self._checked_pages(source):
            try:
                self._page_sizes.append(self._storage.write(msgspec.msgpack.encode(page)))
                self._storage.flush()
            except OSError as error:
                problem = f"cannot keep the checked rows ({error.strerror}), so none was sent"
                raise StreamNBError(f"{problem}; set TMPDIR to a folder with room") from None
            self.total += len(page)
            on_checked(len(page))

    def check_ids(self) -> int:
        """Return how many ids of the file name another document now. Refuse the file if those are not a few edits."""
        documents = self._file.ids.documents
        try:
            known = _labeled_documents(self._deployment, documents)
        except Unavailable as error:
            raise Unavailable(f"{error}. Nothing was sent; --edits sends without looking the ids up") from None
        changed = [id for id, identity in documents.items() if is_edit(known.get(id, identity), identity)]
        if len(changed) > max(1, MOST_EDITED_SHARE * len(known)):
            raise InvalidInput(
                f"{len(changed):,} ids of {self._file.name}, such as {changed[0][:40]!r}, name other documents, "
                "whose labels would be lost, as when two files are each numbered from 1. Nothing was sent. "
                "Pass --id-prefix TEXT to keep this file's ids apart, --id-column '' to make ids from the documents, "
                "or --edits if these rows do replace those documents"
            )
        return len(changed)

    def send(self, on_sent: Callable[[int], None]) -> None:
        self._storage.seek(0)
        pages = (msgspec.msgpack.decode(self._storage.read(size), type=Page) for size in self._page_sizes)
        publish_pages(self._deployment.cluster, self.topic, pages, on_sent)

    def _checked_pages(self, source: str | None) -> Iterator[Page]:
        publisher = Publisher(self._deployment)
        to_record = publisher.labeled if self._kind == "labeled" else publisher.unlabeled
        page: Page = []
        size = 0
        for place, message in self._file:
            message["source"] = source or message.get("source") or FILE_SOURCE
            try:
                record = to_record(message)
            except InvalidInput as error:
                raise InvalidInput(f"{self._file.name}, {place}: {error}. Nothing was sent") from None
            page.append((record.key or b"", record.value or b""))
            size += len(page[-1][1])
            if len(page) == PAGE_RECORDS or size >= PAGE_BYTES:
                yield page
                page, size = [], 0
        if page:
            yield page


def _labeled_documents(deployment: Deployment, ids: Mapping[str, int]) -> dict[str, int]:
    """Return the identity of the latest labeled document of each of these ids that has one."""
    if not ids:
        return {}
    # Imported on use, as they load numba.
    from stream_nb.ledger.claim import recency
    from stream_nb.service.admin.known_claims import known_claims

    latest: dict[str, tuple[tuple[int, str, int, int], int]] = {}
    for id, claim in known_claims(deployment, ids, needs_redis=False):
        identity = document_identity(claim.text, claim.features, claim.vector)
        if identity is not None and (id not in latest or recency(claim) > latest[id][0]):
            latest[id] = recency(claim), identity
    return {id: identity for id, (_, identity) in latest.items()}
