"""Where public data sets are kept, and how they get there."""

import hashlib
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote

from ocad.access import declare_public
from ocad.atomic import replacing
from ocad.errors import InputError
from ocad.tables.cache import cache_folder

_SHA256_DIGITS = 64


def data_folder(root: str | None, name: str) -> Path:
    """`root` if given, else `name` under `$OCAD_DATA`, else under the user's cache folder."""
    if root:
        return Path(root).expanduser()
    folder = Path(os.environ.get("OCAD_DATA") or cache_folder(), name).expanduser()
    declare_public(folder)
    return folder


def download(url: str, checksums: Mapping[str, str], folder: Path) -> None:
    """Fetch each file that is missing or differs from its checksum. A file arrives whole or not at all."""
    for name, checksum in checksums.items():
        path, source = folder / name, f"{url.rstrip('/')}/{quote(name)}"
        if path.is_file() and matches(path, checksum):
            continue
        try:
            _fetch(source, checksum, path)
        except OSError as error:  # the errors of requests among them
            raise InputError(
                f"{source} could not be downloaded to {folder} ({type(error).__name__}).\n"
                "Check the network and the folder, or put the file there yourself."
            ) from None


def _fetch(source: str, checksum: str, path: Path) -> None:
    import pooch

    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as scratch:
        pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), timeout=30)(source, str(scratch), None)
        if not matches(scratch, checksum):
            raise InputError(
                f"{source} does not match its published checksum, so it was not kept.\n"
                f"Try again, or put a copy with the checksum {checksum} in {path.parent}."
            )


def matches(path: Path, checksum: str) -> bool:
    """It is the file's SHA-256, or else its ID in git, which is the SHA-1 of a header and the content."""
    if len(checksum) == _SHA256_DIGITS:
        digest = hashlib.sha256()
    else:
        digest = hashlib.sha1(f"blob {path.stat().st_size}\0".encode())
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: digest).hexdigest() == checksum
