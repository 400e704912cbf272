"""The code of the latest release, as a peer."""

import io
import subprocess
import tarfile
from pathlib import Path

RELEASE = "2147dfd"
CHECKOUT = Path(__file__).parents[1]


def unpack_release(folder: Path) -> bool:
    """Python finds it first if it runs in that folder. False in a copy of the project that has no history."""
    archive = subprocess.run(
        ["git", "archive", RELEASE, "ocad", "conf"], cwd=CHECKOUT, capture_output=True, check=False
    )
    if archive.returncode:
        return False
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as code:
        code.extractall(folder, filter="data")
    return True
