"""Puts the checkout's commit into what is built from it, so that each run can record it."""

import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class RecordCommit(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable" or not Path(self.root, ".git").exists():
            return
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        try:
            commit = subprocess.run(command, cwd=self.root, capture_output=True, check=True).stdout
        except (OSError, subprocess.CalledProcessError):  # a build needs no git
            return
        self._scratch = tempfile.TemporaryDirectory()
        (path := Path(self._scratch.name, "COMMIT")).write_bytes(commit)
        build_data["force_include"][str(path)] = "ocad/COMMIT"
