import json
import shlex
import shutil
import sys
from importlib import import_module
from pathlib import Path

import pandas as pd
import pytest
import yaml
from hydra.core.plugins import Plugins
from joblib import cpu_count

from ocad.errors import InputError, Interrupted
from ocad.runs.config import CONFIG_FOLDER
from ocad.runs.objective import check_name
from ocad.runs.training import Training
from tests.cli.offline_wandb import read_run
from tests.making import pairs
from tests.running import ROOT, read_json

SEARCH = ["-m", "search=optuna", "trainer.max_epochs=2", "logger=none", "output_dir=search"]
TABLE = ["data=table", "model=theory", "data.train=pairs.csv", "data.test=test.csv", "data.label=kind"]
SPACE = ["model.width=interval(4,64)", "model.learning_rate=tag(log,interval(1e-4,1e-1))"]
SLOW = """
from pathlib import Path
import time
from lightning.pytorch import Callback

class Slow(Callback):
    def __init__(self, trial):
        self.trial = trial

    def on_train_start(self, trainer, module):
        Path(f"started-{self.trial}").touch()
        deadline = time.monotonic() + 90
        while self.trial == 0 and not Path("started-3").exists():
            assert time.monotonic() < deadline
            time.sleep(0.05)
"""
OTHER_SWEEPER = """
import json
from hydra.core.plugins import Plugins
from hydra.plugins.sweeper import Sweeper

class Twice(Sweeper):
    def __init__(self, **keys): pass

    def setup(self, *, hydra_context, task_function, config):
        self.launcher = Plugins.instance().instantiate_launcher(hydra_context, task_function, config)

    def sweep(self, arguments):
        for widths in ([8, 0], [8, 16]):
            done = self.launcher.launch([[*arguments, f"model.width={width}"] for width in widths], 0)
            print("returned", json.dumps([each.return_value for each in done]))
"""


@pytest.fixture(autouse=True)
def _tables(ocad):
    """Anomalies within the normal ranges, which two epochs do not learn to find. So no two trials tie."""
    for seed, name in enumerate(("pairs.csv", "test.csv")):
        rows = [pairs(300, seed).assign(kind="normal"), pairs(60, seed + 2, shift=0.5).assign(kind="apart")]
        pd.concat(rows).to_csv(name, index=False)


def trials(folder="search"):
    return pd.read_csv(f"{folder}/trials.csv")


def test_the_best_trial_is_chosen_by_dev_aupr_and_both_its_file_and_its_command_train_it(ocad):
    keys = [*SEARCH, *TABLE, *SPACE, "optimizer=choice(adam,sgd)", "data.drop=['other']", "search.trials=4"]
    printed = ocad("train", *keys, "callbacks=[model_checkpoint,model_summary]").succeeded().out
    runs = {path.parent: read_json(path) for path in Path("search").glob("*/metrics.json")}
    best = max(runs, key=lambda run: runs[run]["dev_aupr"])
    assert sorted(trials().dev_aupr) == pytest.approx(sorted(metrics["dev_aupr"] for metrics in runs.values()))
    assert len(runs) == trials().dev_aupr.nunique() == 4
    assert trials()["model.width"].between(4, 64).all()
    ocad("train", *shlex.split(printed.splitlines()[-1])[1:], "output_dir=by_command").succeeded()
    Path("own/experiment").mkdir(parents=True)
    shutil.copy("search/best.yaml", "own/experiment")
    ocad("train", "experiment=best", "--config-dir=own", "output_dir=by_file").succeeded()
    for run in ("by_command", "by_file"):
        assert Path(run, "checkpoints").exists()
        assert Path(run, "scores.csv").read_text() == (best / "scores.csv").read_text()


def test_a_stopped_search_goes_on_as_it_would_have_and_can_be_extended(ocad, monkeypatch):
    monkeypatch.setattr("ocad.runs.search_space.RANDOM_TRIALS", 2)  # the later ones follow from their figures
    keys, run = [*SEARCH, *TABLE, *SPACE], Training.run

    def stopping(training, plan):
        if training.settings.config["search"]["trial"] == 2:
            raise Interrupted(130)
        return run(training, plan)

    with monkeypatch.context() as patch:
        patch.setattr(Training, "run", stopping)
        assert ocad("train", *keys, "search.trials=4").code == 130
    assert ocad("train", *keys, "search.trials=4").succeeded().out.count(": skipped") == 2
    assert ocad("train", *keys, "search.trials=5").succeeded().out.count(": finished") == 1
    ocad("train", *keys, "search.trials=5", "output_dir=whole").succeeded()
    pd.testing.assert_frame_equal(trials(), trials("whole"))
    ocad("train", *keys, "model.width=interval(4,32)").refused("a search over other values")
    ocad("train", *keys, "model.depth=2").refused("different config")
    ocad("train", *keys, "model.width=interval(4,32)", "search.trials=1", "overwrite=true").succeeded()
    assert len(trials()) == len(pd.read_csv("search/summary.csv")) == 1


def test_a_failed_trial_does_not_end_it_and_no_setting_is_tried_twice(ocad):
    done = ocad("train", *SEARCH, "model.width=choice(0,8,16)", "seed=0,1", "search.trials=9").succeeded()
    assert "tried every setting" in done.err
    assert "2 of 6 jobs did not finish" in done.err
    found = trials().set_index("model.width").val_auroc
    assert found.isna().to_dict() == {0: True, 8: False, 16: False}
    last = [pd.read_csv(f"search/model.width-8_seed-{seed}/history.csv").val_auroc.iloc[-1] for seed in (0, 1)]
    assert found[8] == pytest.approx(sum(last) / 2)


def test_a_search_in_which_every_trial_fails_has_no_best_not_even_an_earlier_one(ocad, monkeypatch):
    ocad("train", *SEARCH, SPACE[0], "search.trials=1").succeeded()
    monkeypatch.setattr(Training, "run", lambda training, plan: 1 / 0)
    assert ocad("train", *SEARCH, SPACE[0], "search.trials=2", "overwrite=true").code == 1
    assert not Path("search/best.yaml").exists()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ([*SPACE, "search.objective=aupr"], "measured on the test rows"),
        ([SPACE[0], "search.objective=dev_aupr"], "labelled anomalies"),
        ([*SPACE, "search.trials=0"], "search.trials=0"),
        ([*SPACE, "search.trails=3"], "Did you mean search.trials?"),
        ([SPACE[0], "model.depth=0"], "model.depth=0"),
        ([*SPACE, "debug=fdr"], "dry run"),
        ([*SPACE, "seed=interval(0,9)"], "does not choose seeds"),
        (["data.sampler=choice(support,continuous)"], "differ in data.sampler"),
        (["data=choice(wdbc,synthetic)"], "different rows"),
        (["model=knn", "model.neighbours=range(1,9)"], "a baseline has no validation"),
        (["model.dropout=tag(log,interval(0,0.5))"], "cannot be searched"),
        (["model.width=8"], "nothing to search"),
    ],
)
def test_a_search_that_could_not_compare_its_trials_is_refused(ocad, keys, message):
    ocad("train", *SEARCH, *keys).refused(message)
    assert not Path("search").exists()


@pytest.mark.parametrize(
    ("objective", "message"),
    [("test_auroc", "on the test rows"), ("groups.dos.aupr", "on the test rows"), ("val_loss", "scale changes")],
)
def test_no_test_figure_or_loss_is_an_objective(objective, message):
    with pytest.raises(InputError, match=message):
        check_name(objective)


def test_an_interval_gives_whole_numbers_to_a_key_that_takes_no_others(ocad):
    keys = ["data.epoch_steps=interval(1,3)", "model.tau=interval(1,3)", "model.width=8"]  # both are usually null
    ocad("train", *SEARCH, *keys, "search.trials=1").succeeded()
    assert trials().dtypes[["data.epoch_steps", "model.tau"]].tolist() == [int, float]


def test_a_users_own_best_yaml_is_not_overwritten(ocad):
    Path("search").mkdir()
    Path("search/best.yaml").write_text("mine")
    ocad("train", *SEARCH, SPACE[0]).refused("best.yaml")


@pytest.mark.parametrize("name", [path.stem for path in (CONFIG_FOLDER / "experiment").glob("search*")])
def test_each_preset_searches_and_its_best_is_a_single_run(ocad, name):
    keys = [f"experiment={name}", *TABLE, "search.trials=1", "trainer.max_epochs=1", "data.epoch_steps=2"]
    command = ocad("train", *keys, "logger=none", "output_dir=search").succeeded().out.splitlines()[-1]
    preset = yaml.safe_load((CONFIG_FOLDER / f"experiment/{name}.yaml").read_text())
    assert set(trials().columns) > set(preset["hydra"]["sweeper"]["params"])
    ocad("train", *shlex.split(command)[1:], "output_dir=run").succeeded()
    assert read_json("run/metrics.json")["dev_aupr"] == pytest.approx(trials().dev_aupr[0])


def test_trials_with_a_users_own_parts_share_the_cores_and_a_slow_one_holds_up_no_other(ocad, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", sys.path.copy())
    shutil.copytree(ROOT / "docs/example", "own")
    Path("own/callbacks").mkdir()
    Path("own/callbacks/slow.yaml").write_text("_target_: slow.Slow\ntrial: ${search.trial}\n")
    Path("own/slow.py").write_text(SLOW)
    keys = ["search=optuna", "search.trials=4", "launcher=local", "launcher.jobs=2", "trainer.max_epochs=2"]
    keys += ["data=moons", "model.loss=hinge,squared_hinge", SPACE[0], "callbacks=slow", "--config-dir=own"]
    printed = ocad("train", *keys, "output_dir=search").succeeded().out
    assert f"--config-dir={tmp_path / 'own'}" in printed.splitlines()[-1]
    assert trials().dev_aupr.notna().sum() == 4
    runs = list(Path("search").glob("model*"))
    assert sorted(read_run(run).config["search_trial"] for run in runs) == [0, 1, 2, 3]
    assert {read_json(run / "status.json")["threads"] for run in runs} == {max(1, cpu_count() // 2)}


def test_hopeless_trials_are_pruned_cannot_win_and_are_not_tried_again(ocad):
    rates = ["model.learning_rate=tag(log,interval(1e-5,3e-2))", "model.width=32", "data.batch_size=64"]
    keys = [*SEARCH, *TABLE, *rates, "trainer.max_epochs=8", "search.trials=6", "search.sampler=random"]
    printed = ocad("train", *keys, "search.prune=true").succeeded().out
    pruned = trials()
    epochs = [read_json(f"search/{job}/metrics.json")["epochs"] for job in read_json("search/search.json")["jobs"]]
    assert [count < 8 for count in epochs] == pruned.pruned.tolist()
    assert not pruned.pruned[:3].any()
    assert pruned.pruned.sum() == printed.count(" pruned") >= 2
    assert f"best is trial {pruned[~pruned.pruned].dev_aupr.idxmax()}," in printed
    assert ocad("train", *keys, "search.prune=true").succeeded().out.count(": skipped") == 6
    pd.testing.assert_frame_equal(trials(), pruned)
    assert ocad("train", *keys).succeeded().out.count(": finished") == pruned.pruned.sum()
    assert {read_json(path)["epochs"] for path in Path("search").glob("*/metrics.json")} == {8}


def test_a_trial_is_judged_by_its_mean_over_tables_and_its_worst_family(ocad):
    for name in ("a", "b"):
        rows = pd.read_csv("pairs.csv").sample(300, random_state=ord(name))
        rows.assign(kind=rows.kind.where((rows.kind == "normal") | (rows.index % 3 > 0), "rare")).to_csv(
            f"{name}.csv", index=False
        )
    keys = [*SEARCH, *TABLE, "data.train=a.csv,b.csv", SPACE[0], "search.trials=2", "search.objective=dev_worst_aupr"]
    ocad("train", *keys).succeeded()
    runs = [read_json(f"search/{job}/metrics.json") for job in read_json("search/search.json")["jobs"]]
    worst = [min(run["dev_groups"][family]["aupr"] for family in ("apart", "rare")) for run in runs]
    assert trials().dev_worst_aupr.tolist() == pytest.approx([sum(worst[:2]) / 2, sum(worst[2:]) / 2])
    ocad("train", *keys, "data.train=a.csv,missing.csv", "output_dir=other").refused("missing.csv")


@pytest.mark.usefixtures("inline_workers")
@pytest.mark.parametrize("launcher", [[], ["launcher=local", "launcher.jobs=1"]], ids=["basic", "local"])
def test_another_sweeper_gets_each_jobs_objective(ocad, tmp_path, monkeypatch, launcher):
    Path("plugins/hydra_plugins").mkdir(parents=True)
    Path("plugins/hydra_plugins/twice.py").write_text(OTHER_SWEEPER)
    monkeypatch.syspath_prepend(tmp_path / "plugins")
    Plugins.instance().register(import_module("hydra_plugins.twice").Twice)  # Hydra looks for plug-ins only once
    keys = ["-m", "hydra.sweeper._target_=hydra_plugins.twice.Twice", *TABLE, *launcher, "trainer.max_epochs=2"]
    printed = ocad("train", *keys, "logger=none", "output_dir=sweep").out
    returned = [json.loads(line[9:]) for line in printed.splitlines() if line.startswith("returned")]
    narrow, wide = (read_json(f"sweep/model.width-{width}_seed-0/metrics.json")["dev_aupr"] for width in (8, 16))
    assert [*returned[0], *returned[1]] == pytest.approx([narrow, float("nan"), narrow, wide], nan_ok=True)
