"""The model of a command that names none: `graded` for a user's table, and else `theory`, as for a packet capture.

Only a file's content tells a table from a capture, and no YAML can see that. So the data's keys are composed first, and
decide the option of the group `hydra/rows`. `model=`, a preset and a variant all overrule the model that it sets.
"""

import inspect
import io
import re
import sys
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import deepcopy
from pathlib import Path
from typing import IO, Any, cast

from hydra.core.config_loader import ConfigLoader
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import ConfigCompositionException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ocad.errors import InputError
from ocad.quiet import without_notes
from ocad.runs.config import CONFIG_FOLDER, as_running, explaining, locate
from ocad.runs.recomposing import Composed
from ocad.settings import is_under
from ocad.tables.files import STANDARD_INPUT, find_files
from ocad.tables.formats.captures import is_capture
from ocad.tables.streams import EmptyFileError, members_of, unpacked

_GROUP = "hydra/rows"
_TABLE, _OTHER = f"{_GROUP}=table", f"{_GROUP}=other"
_MAY_CHOOSE_DATA = re.compile(r"[+~]*(data[=@/]|data\._target_|experiment|hydra\.searchpath)")


@contextmanager
def default_model(loader: ConfigLoader, config_name: str, overrides: Sequence[str]) -> Iterator[list[str]]:
    """The overrides to add to these. If composing them then fails, the message names the model that was chosen."""
    if _names_model(overrides):
        yield []
        return
    of_data = _first_job_without_model(loader, overrides)
    if not _trains_on_table(loader, config_name, of_data):
        yield [_OTHER] if _TABLE in overrides else []
        return
    try:
        yield [_TABLE]
    except ConfigCompositionException:
        chosen = loader.load_configuration(config_name, [*of_data, _TABLE], RunMode.RUN).hydra.runtime.choices
        with explaining([f"model={chosen.model}", *overrides]):
            raise


def _first_job_without_model(loader: ConfigLoader, overrides: Sequence[str]) -> list[str]:
    """Hydra checks a sweep's keys against one config, for which its first data set stands."""
    kept = []
    for each in OverridesParser.create(loader).parse_overrides(list(overrides)):
        if is_under(each.key_or_group, ["model", _GROUP]):  # which keys the model has is yet to be found
            continue
        if not each.is_sweep_override():
            kept.append(str(each.input_line))
        elif is_under(each.key_or_group, ["data"]) and each.is_discrete_sweep():
            kept += [f"{each.get_key_element()}={value}" for value in each.sweep_string_iterator()][:1]
    return kept


def _trains_on_table(loader: ConfigLoader, config_name: str, overrides: list[str]) -> bool:
    if _has_shipped_data_set(loader, config_name, overrides):
        return False
    config = loader.load_configuration(config_name, overrides, RunMode.RUN)
    return _GROUP in config.hydra.runtime.choices and _is_table(config)


def _has_shipped_data_set(loader: ConfigLoader, config_name: str, overrides: Sequence[str]) -> bool:
    """Whether that is plain without composing, which takes as long as a small run's training."""
    folders = [Path(source.path) for source in loader.get_sources() if source.scheme() == "file"]
    if config_name != "config" or folders != [CONFIG_FOLDER]:
        return False
    shipped = {f"data={path.stem}" for path in CONFIG_FOLDER.glob("data/*.yaml")} - {"data=table"}
    return all(each in shipped for each in overrides if _MAY_CHOOSE_DATA.match(each))


def choose_model_for_each_job() -> None:
    """Before a sweep. Hydra hands its loader to the sweeper and the launcher, so this holds for those of others too."""
    hydra = GlobalHydra.instance().hydra
    assert hydra
    hydra.config_loader = cast(ConfigLoader, _JobLoader(hydra.config_loader))


class _JobLoader:
    def __init__(self, loader: ConfigLoader) -> None:
        self._loader = loader
        self._latest: tuple[DictConfig, Composed] | None = None  # with the config of its sweep

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._loader,)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def load_sweep_config(self, master_config: DictConfig, sweep_overrides: list[str]) -> DictConfig:
        if self._latest and self._latest[0] is master_config:
            config = self._latest[1].with_numbers_of(sweep_overrides)
            if config is not None:
                return config
        config = self._compose(master_config, sweep_overrides)
        self._latest = master_config, Composed.of(sweep_overrides, config)
        return config

    def _compose(self, master_config: DictConfig, sweep_overrides: list[str]) -> DictConfig:
        """Most jobs are like the sweep's first, and are composed only once."""
        shared: Any = OmegaConf.to_container(master_config.hydra.overrides.hydra)
        with suppress(ConfigCompositionException):
            config = self._loader.load_sweep_config(master_config, sweep_overrides)
            if _names_model(sweep_overrides) or _is_table(config) == (_TABLE in shared):
                return config
        with default_model(self._loader, master_config.hydra.job.config_name, [*shared, *sweep_overrides]) as added:
            return self._loader.load_sweep_config(master_config, [*sweep_overrides, *added])


def _names_model(overrides: Sequence[str]) -> bool:
    return any(each.startswith("model=") and not each.startswith("model={") for each in overrides)


def _is_table(config: DictConfig) -> bool:
    """With a time, an entity or a window, a capture is read as a log of its headers, and so is a table too."""
    keys = config.get("data")
    if not isinstance(keys, DictConfig) or not {"_target_", "train"}.issubset(keys) or not _is_users(keys["_target_"]):
        return False
    # A sweep's own config may lack a key that the name of its jobs' files refers to.
    with as_running(copy := deepcopy(config)), suppress(OmegaConfBaseException):
        if any(copy.data.get(key) for key in ("time", "entity", "window")):
            return True
        train = copy.data.get("train")
        names = train if OmegaConf.is_list(train) else [train]
        return not _are_captures([str(name) for name in names if name is not None])
    return True


def _is_users(target: str) -> bool:
    if target == "ocad.data.table.UserTable":  # importing it would keep a mistyped key waiting for Lightning
        return True
    from ocad.data.table import UserTable

    kind = locate(target, "data")
    return inspect.isclass(kind) and issubclass(kind, UserTable)


def _are_captures(names: Sequence[str]) -> bool:
    """The first file that is not empty decides. What is wrong with a file is for its reader to say."""
    with suppress(InputError, OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error), without_notes():
        for path in find_files(names):
            with suppress(EmptyFileError), _open_unread(path) as file:
                return _holds_capture(file)
    return False


def _open_unread(path: Path) -> IO[bytes]:
    """No byte is taken from the reader. Standard input shows its first ones, and a named pipe counts as empty."""
    if path != STANDARD_INPUT:
        return path.open("rb") if path.is_file() else io.BytesIO()
    piped = getattr(sys.stdin, "buffer", None)
    return io.BytesIO(piped.peek() if isinstance(piped, io.BufferedReader) and not piped.isatty() else b"")


def _holds_capture(file: IO[bytes]) -> bool:
    """As it is, compressed, or alone in a zip archive."""
    with unpacked(file, "data.train") as stream:
        if not stream.magic.startswith(b"PK"):
            return is_capture(stream.magic)
    archive = zipfile.ZipFile(file)
    members = members_of(archive)
    if len(members) != 1:
        return False
    with archive.open(members[0]) as member, unpacked(member, "data.train") as stream:
        return is_capture(stream.magic)
