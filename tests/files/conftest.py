import pytest

from stream_nb.files.options import FileOptions
from stream_nb.files.reader import DocumentFile


@pytest.fixture
def saved(tmp_path):
    """Return a function that saves the content, and returns its reader."""

    def saved(content, labeled=True, name="data", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return DocumentFile(str(tmp_path / name), FileOptions(**options), labeled=labeled)

    return saved


@pytest.fixture
def read(saved):
    return lambda *arguments, **options: [row.message for row in saved(*arguments, **options)]
