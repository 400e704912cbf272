"""The code that made a run: the libraries' versions, ocad's commit, and the user's own modules."""

import ast
import hashlib
import platform
import subprocess
import sys
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.machinery import ModuleSpec
from importlib.metadata import version
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any

from ocad.settings import flatten
from ocad.version import __version__

_PACKAGE = Path(__file__).parent.parent
_INSTALLED = {"site-packages", "dist-packages"}


def versions(config: Mapping[str, Any]) -> dict[str, Any]:
    return _of_this_process() | {"modules": own_modules(config)}


@cache
def _of_this_process() -> dict[str, Any]:
    libraries = {name: version(name) for name in ("torch", "lightning", "numpy", "scikit-learn")}
    return libraries | {"ocad": __version__, "commit": _commit(), "python": platform.python_version()}


def _commit() -> str | None:
    """A wheel has it in a file, and a checkout in git. There `-dirty` means that files were changed since."""
    if (_PACKAGE / "COMMIT").exists():
        return (_PACKAGE / "COMMIT").read_text().strip()
    if not (_PACKAGE.parent / ".git").exists():
        return None
    command = ["git", "--no-optional-locks", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return subprocess.run(command, cwd=_PACKAGE, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):  # a cluster's node may have no git
        return None


def own_modules(config: Mapping[str, Any]) -> dict[str, str]:
    """A hash of each module that a `_target_` names, or that one of those imports, unless it is installed."""
    waiting = [target for key, target in flatten(config) if key.endswith("_target_") and isinstance(target, str)]
    hashes: dict[str, str] = {}
    while waiting:
        for spec in _own_specs(waiting.pop()):
            if spec.name not in hashes and spec.origin:
                source = Path(spec.origin).read_bytes()
                hashes[spec.name] = hashlib.sha256(source).hexdigest()[:16]
                waiting += _imports(source, spec.parent) if spec.origin.endswith(".py") else []
    return dict(sorted(hashes.items()))


def _own_specs(dotted: str) -> Iterator[ModuleSpec]:
    """The packages on the way to a name, and its module. No library is imported to find out that it is one."""
    parts = dotted.split(".")
    if parts[0] in ("ocad", *sys.stdlib_module_names):
        return
    for length in range(1, len(parts) + 1):
        try:
            spec = find_spec(".".join(parts[:length]))
        except (ImportError, ValueError):  # the rest names something in a module, or the module has no file
            return
        places = [spec.origin] if spec and spec.has_location else spec and spec.submodule_search_locations
        if not spec or not places or any(_INSTALLED.intersection(Path(str(place)).parts) for place in places):
            return
        yield spec


def _imports(source: bytes, package: str | None) -> list[str]:
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [each.name for each in node.names]
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names += [f"{module}.{each.name}" for each in node.names]
    return names
