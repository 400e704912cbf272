"""ocad's launchers and sweepers, in the one package from which Hydra takes plug-ins.

Every Hydra application in the environment imports this module, so ocad is imported only when one of them is used.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

if TYPE_CHECKING:
    from ocad.runs.launchers.launching import Place


class _SweepLauncher(Launcher):
    def __init__(self, **keys: Any) -> None:
        """The keys are read from the config, with those of `launcher`."""

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        from ocad.runs.launchers.launching import Launching
        from ocad.runs.sweep import Sweep

        self.launching = Launching(Sweep.running(), self.place(), hydra_context, task_function)

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        return self.launching.launch(job_overrides)

    @abstractmethod
    def place(self) -> "type[Place]":
        """Where the jobs run."""


class InTurnLauncher(_SweepLauncher):
    def place(self) -> "type[Place]":
        from ocad.runs.launchers.launching import ThisProcess

        return ThisProcess


class LocalLauncher(_SweepLauncher):
    def place(self) -> "type[Place]":
        from ocad.runs.launchers.local import ThisMachine

        return ThisMachine


class SlurmLauncher(_SweepLauncher):
    def place(self) -> "type[Place]":
        from ocad.runs.launchers.slurm import Cluster

        return Cluster


class GridSweeper(BasicSweeper):
    def validate_batch_is_legal(self, batch: Sequence[Sequence[str]]) -> None:
        """The sweep has composed every job before this, and that takes a good part of a small job's time."""


class SearchSweeper(Sweeper):
    def __init__(self, **keys: Any) -> None:
        """The keys are read from the config, with those of `search`."""

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self.hydra_context, self.config = hydra_context, config
        self.launcher = Plugins.instance().instantiate_launcher(hydra_context, task_function, config)

    def sweep(self, arguments: list[str]) -> None:
        from ocad.runs.launchers.launching import InRounds
        from ocad.runs.search.search import Search
        from ocad.runs.sweep import Sweep

        assert self.launcher
        ours = self.launcher.launching if isinstance(self.launcher, _SweepLauncher) else None
        Search(Sweep.running(), ours or InRounds(self.launcher)).run()
