"""The detector file: tensors in safetensors, with a JSON description and a checksum in its header."""

import hashlib
import json
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from ocad.access import note_read
from ocad.atomic import replacing
from ocad.compat.detector_files import upgrade
from ocad.errors import InputError
from ocad.networks import checker, diffusion, graded, hypersphere, perceptron, separators  # noqa: F401 - for their kinds
from ocad.version import __version__

FILE_NAME = "detector.safetensors"
FORMAT_VERSION = 9


def write(path: Path, description: dict[str, Any], tensors: dict[str, torch.Tensor]) -> None:
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    text = json.dumps(description, allow_nan=False)
    header = {
        "format": "ocad-detector",
        "format_version": str(FORMAT_VERSION),
        "ocad_version": __version__,
        "description": text,
        "sha256": _checksum(text, tensors),
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as scratch:
        scratch.write_bytes(save(tensors, header))


def read(path: Path) -> tuple[dict[str, Any], dict[str, torch.Tensor]]:
    """`path` is the file or its run folder."""
    path = path.expanduser()
    if path.is_dir():
        being_replaced = path / ".replaced" / FILE_NAME  # while overwrite=true trains its successor
        path = being_replaced if being_replaced.exists() else path / FILE_NAME
        if not path.exists():
            raise InputError(
                f"{path.parent} holds no {FILE_NAME}.\n"
                "Only a finished run of a network model has one, and not with keep=metrics."
            )
    if not path.exists():
        raise InputError(f"There is no detector {path}. Name a {FILE_NAME} or its run folder.")
    note_read(path)
    damaged = InputError(f"{path} is damaged or is not an ocad detector. Copy it again, or train it again.")
    try:
        with safe_open(path, "pt") as file:
            header = file.metadata() or {}
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except SafetensorError:
        raise damaged from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error}.") from None
    version = header.get("format_version", "")
    if header.get("format") != "ocad-detector" or not version.isdecimal():
        raise damaged
    if int(version) > FORMAT_VERSION:
        raise InputError(
            f"{path} has the newer format version {version}, and this ocad reads up to {FORMAT_VERSION}. Upgrade ocad."
        )
    if header.get("sha256") != _checksum(header.get("description", ""), tensors):
        raise damaged
    description = json.loads(header["description"])
    description["versions"] = {"format": int(version), "ocad": header.get("ocad_version")}
    upgrade(description, tensors, int(version))
    return description, tensors


def _checksum(text: str, tensors: dict[str, torch.Tensor]) -> str:
    digest = hashlib.sha256(text.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name}{tuple(tensor.shape)}{tensor.dtype}".encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()
