import tempfile

import pytest

from fleetmeans.engine import tuning


@pytest.fixture
def small_pieces(monkeypatch):
    """Have files of a few hundred rows decoded in several pieces, and on several threads."""
    monkeypatch.setattr(tuning, "PIECE_BYTES", 1000)


@pytest.fixture
def no_temporary_folder(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))


@pytest.fixture
def no_memory_for_rows(monkeypatch):
    """Send the rows of every source to a file, also for estimators without `max_memory`."""
    monkeypatch.setattr("fleetmeans._sources.keeping.available_bytes", lambda: 0)
