import tempfile
from pathlib import Path

import pytest

from adapters.servers.kserve.image import Image


@pytest.fixture(scope="session")
def image():
    # pytest's own temporary folders are closed to other users.
    with tempfile.TemporaryDirectory() as root:
        yield Image(Path(root))
