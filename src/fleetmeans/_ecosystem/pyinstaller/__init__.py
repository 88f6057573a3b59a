"""The folder in which PyInstaller finds the hook that tells it how to freeze fleetmeans."""

from pathlib import Path


def hook_folders() -> list[str]:
    """Return this folder. PyInstaller calls this, through an entry point."""
    return [str(Path(__file__).parent)]
