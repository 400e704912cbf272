"""Where public data sets are kept, and how they get there."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

from ocad.access import declare_public
from ocad.errors import InputError
from ocad.tables.cache import cache_folder


def data_folder(root: str | None, name: str) -> Path:
    """`root` if given, else `name` under `$OCAD_DATA`, else under the user's cache folder."""
    if root:
        return Path(root).expanduser()
    folder = Path(os.environ.get("OCAD_DATA") or cache_folder(), name).expanduser()
    declare_public(folder)
    return folder


def download(url: str, checksums: Mapping[str, str], folder: Path) -> None:
    """Fetch each file that is missing or differs from its SHA-256. A file arrives whole or not at all."""
    import pooch

    pooch.get_logger().setLevel("WARNING")
    for name, checksum in checksums.items():
        source = f"{url.rstrip('/')}/{name}"
        try:
            downloader = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), timeout=30)
            pooch.retrieve(source, f"sha256:{checksum}", name, folder, downloader=downloader)
        except OSError as error:  # the errors of requests among them
            raise InputError(
                f"{source} could not be downloaded to {folder} ({type(error).__name__}).\n"
                "Check the network and the folder, or put the file there yourself."
            ) from None
        except ValueError:
            raise InputError(
                f"{source} does not match its published checksum, so it was not kept.\n"
                f"Try again, or put a copy with the SHA-256 {checksum} in {folder}."
            ) from None
