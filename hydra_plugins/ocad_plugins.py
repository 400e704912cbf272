"""ocad's launchers and sweepers, in the one package from which Hydra takes plug-ins.

Every Hydra application in the environment imports this module, so ocad is imported only when one of them is used.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf

if TYPE_CHECKING:
    from ocad.runs.launchers.launcher import Place


class _SweepLauncher(Launcher):
    def __init__(self, **keys: Any) -> None:
        """The keys are read from the config, with those of `launcher`."""

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        from ocad.runs.launchers.launcher import Launching
        from ocad.runs.sweep import Sweep

        self.launching = Launching(Sweep.running(), self.place(), hydra_context, task_function)

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        return self.launching.launch(job_overrides)

    @abstractmethod
    def place(self) -> "type[Place]":
        """Where the jobs run."""


class InTurnLauncher(_SweepLauncher):
    def place(self) -> "type[Place]":
        from ocad.runs.launchers.launcher import ThisProcess

        return ThisProcess


class LocalLauncher(_SweepLauncher):
    def place(self) -> "type[Place]":
        from ocad.runs.launchers.launcher import ThisMachine

        return ThisMachine


class SlurmLauncher(_SweepLauncher):
    def place(self) -> "type[Place]":
        from ocad.runs.launchers.slurm import Cluster

        return Cluster


class _Sweeper(Sweeper):
    def __init__(self, **keys: Any) -> None:
        """The keys are read from the config, with those of `search`."""

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self.hydra_context, self.config = hydra_context, config
        self.launcher = Plugins.instance().instantiate_launcher(hydra_context, task_function, config)


class GridSweeper(_Sweeper):
    """Hydra's own would compose each job once more to check it, which takes a good part of a small job's time."""

    def sweep(self, arguments: list[str]) -> None:
        from ocad.runs.sweep import Sweep

        assert self.launcher
        sweep = Sweep.running()
        OmegaConf.save(sweep.config, sweep.folder / "multirun.yaml")
        jobs = [list(overrides) for overrides in sweep.members]
        size = max(sweep.config.hydra.sweeper.max_batch_size or 0, 0) or len(jobs)
        for first in range(0, len(jobs), size):
            for returned in self.launcher.launch(jobs[first : first + size], initial_job_idx=first):
                _ = returned.return_value  # raises what the job raised


class SearchSweeper(_Sweeper):
    def sweep(self, arguments: list[str]) -> None:
        from ocad.runs.launchers.launcher import InRounds
        from ocad.runs.search import Search
        from ocad.runs.sweep import Sweep

        assert self.launcher
        ours = self.launcher.launching if isinstance(self.launcher, _SweepLauncher) else None
        Search(Sweep.running(), ours or InRounds(self.launcher)).run()
