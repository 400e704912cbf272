"""The modules under a stock Trainer."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch import Trainer, seed_everything
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.plugins import MixedPrecision
from omegaconf import OmegaConf
from sklearn.metrics import average_precision_score, roc_auc_score

from ocad import InputError
from ocad.data import Kitsune, NslKdd, UserTable, Wdbc
from ocad.models import (
    CellClassifier,
    GeometricSeparator,
    GradedClassifier,
    NegativeSampling,
    NetworkModel,
    TheoryClassifier,
)
from ocad.models.catalogue import MODELS
from ocad.models.deep_svdd import DeepSvdd
from ocad.networks import Network
from ocad.training import Loop, fit
from tests.making import Frames, flows, labelled_flows

PUBLIC = [TheoryClassifier, NegativeSampling, GeometricSeparator, GradedClassifier, CellClassifier]
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    seed_everything(0, verbose=False)


def trainer(**settings):
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "logger": False}
    return Trainer(**quiet | {"max_epochs": 2} | settings)


def small(**settings):
    return Frames(labelled_flows(), labelled_flows(100, seed=1), epoch_steps=4, batch_size=128, **settings)


def predicted(model, data, **keys):
    return torch.cat(trainer().predict(model, datamodule=data, **keys)).numpy()


@pytest.fixture
def make_data(request, real, tmp_path):
    if request.param == "nsl_kdd":
        return partial(NslKdd, root=real("nsl_kdd"), max_rows=500, epoch_steps=2)
    if request.param == "kitsune":
        return partial(Kitsune, root=real("kitsune_sample"), train_rows=1391, epoch_steps=2)
    labelled_flows().to_csv(tmp_path / "a.csv", index=False)
    table = partial(UserTable, train=tmp_path / "a.csv", label="kind")
    return partial(Wdbc if request.param == "wdbc" else table, epoch_steps=2)


@pytest.mark.parametrize(
    ("kind", "make_data"),
    [
        *((kind, "table") for kind in PUBLIC),
        (TheoryClassifier, "kitsune"),
        (GeometricSeparator, "nsl_kdd"),
        (GradedClassifier, "wdbc"),
    ],
    indirect=["make_data"],
)
def test_each_model_and_each_data_set_fits_tests_predicts_and_reloads(kind, make_data):
    model, data, fitting = kind(width=np.int64(8), learning_rate=np.float64(0.01)), make_data(), trainer(max_epochs=1)
    fitting.fit(model, datamodule=data)
    rows, scores = data.test.rows.whole().batch.to_pandas(), predicted(model, data)
    np.testing.assert_array_equal(scores, model.to_detector().score(rows))
    path = fitting.checkpoint_callback.best_model_path
    assert torch.load(path, weights_only=True)["hyper_parameters"]["width"] == 8
    (figures,) = trainer().test(kind.load_from_checkpoint(path), datamodule=make_data(), verbose=False)
    labels = data.test.is_anomaly
    expected = {"test_aupr": average_precision_score(labels, scores), "test_auroc": roc_auc_score(labels, scores)}
    assert figures == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("kind", [*PUBLIC, DeepSvdd])
def test_lightnings_callbacks_and_loggers_hear_of_each_figure(kind):
    best = ModelCheckpoint(monitor="dev_aupr", mode="max")
    stopping = EarlyStopping("val_loss", min_delta=1e9, patience=2)
    fitting = trainer(max_epochs=9, callbacks=[best, stopping], logger=CSVLogger("."))
    fitting.fit(kind(width=24), datamodule=small())
    logged = pd.read_csv("lightning_logs/version_0/metrics.csv").groupby("epoch").max()
    assert set(logged) == {"step", "train_loss", "val_loss", "val_aupr", "val_auroc", "val_chance", "dev_aupr"}
    assert len(logged) == 3
    loaded = kind.load_from_checkpoint(best.best_model_path)
    (figures,) = trainer().validate(loaded, datamodule=small(), verbose=False)
    assert figures["dev_aupr"] == pytest.approx(logged.dev_aupr.max())


def test_dev_aupr_is_on_validation_rows_and_the_training_files_unseen_anomalies():
    class NoTest(Frames):
        def read_test(self):
            raise AssertionError("training read the test rows")

    rows = labelled_flows()
    rows.loc[rows.kind == "heavy", "bytes"] -= 8800  # so that the figure is not simply 1
    model, data, fitting = TheoryClassifier(width=8), NoTest(rows, seen=["long"]), trainer()
    fitting.fit(model, datamodule=data)
    development = pd.concat([rows.iloc[data.normal.validation.index], rows[rows.kind == "heavy"]])
    expected = average_precision_score(development.kind == "heavy", model.to_detector().score(development))
    assert float(fitting.callback_metrics["dev_aupr"]) == pytest.approx(expected)
    assert expected < 0.9
    (figures,) = trainer().validate(model, datamodule=NoTest(rows, seen=["long", "heavy"]), verbose=False)
    assert "dev_aupr" not in figures


def test_val_aupr_survives_scores_that_a_sigmoid_would_tie():
    model, data = TheoryClassifier(width=8), small()
    trainer().fit(model, datamodule=data)
    (before,) = trainer().validate(model, datamodule=data, verbose=False)
    with torch.no_grad():
        for weights in model.network.layers[-1].parameters():
            weights *= 2**20
    (after,) = trainer().validate(model, datamodule=data, verbose=False)
    assert (after["val_aupr"], after["val_auroc"]) == (before["val_aupr"], before["val_auroc"])


@pytest.mark.parametrize("kind", PUBLIC)
def test_a_loaded_model_keeps_its_encoding_on_other_rows(kind, caplog):
    model, fitting = kind(width=8), trainer()
    fitting.fit(model, datamodule=small())
    path, expected = fitting.checkpoint_callback.best_model_path, predicted(model, small())
    other = Frames(flows(900, seed=7).assign(bytes=lambda rows: rows.bytes // 2), labelled_flows(100, seed=1), seed=3)
    kind().instruct(other)
    own = other.encoder
    normal = slice(100)  # the anomalies lie so far out that their scores follow the calibration rows
    np.testing.assert_array_equal(predicted(kind.load_from_checkpoint(path), other)[normal], expected[normal])
    assert "trained with the DataModule's seed=0" in caplog.text
    np.testing.assert_array_equal(predicted(kind(width=8), small(seed=3), ckpt_path=path)[normal], expected[normal])
    trainer(max_epochs=1, limit_train_batches=1).fit(kind(width=8), datamodule=other)
    assert other.encoder.columns == own.columns


@pytest.mark.parametrize("kind", [*PUBLIC, DeepSvdd])
def test_a_second_fit_starts_from_the_weights_of_the_first_on_any_rows(kind):
    model, fitting = kind(width=24), trainer()
    fitting.fit(model, datamodule=small())
    loaded = kind.load_from_checkpoint(fitting.checkpoint_callback.best_model_path, learning_rate=1e-30)
    trainer().fit(loaded, datamodule=Frames(flows(100, seed=4), epoch_steps=2))
    torch.testing.assert_close(dict(loaded.named_parameters()), dict(model.named_parameters()))


def test_graded_takes_the_same_prototypes_after_resuming_with_other_random_numbers():
    first, fitting = GradedClassifier(width=8, prototypes=50), trainer(max_epochs=1)
    fitting.fit(first, datamodule=small())
    second = GradedClassifier(width=8, prototypes=50)
    trainer().fit(second, datamodule=small(), ckpt_path=fitting.checkpoint_callback.best_model_path)
    assert torch.equal(second.network.prototypes, first.network.prototypes)


def test_a_checkpoint_of_graded_without_validation_is_complete():
    model, fitting = GradedClassifier(width=8), trainer(limit_val_batches=0)
    fitting.fit(model, datamodule=small())
    loaded = GradedClassifier.load_from_checkpoint(fitting.checkpoint_callback.best_model_path)
    assert torch.equal(loaded.network.spread, model.network.spread)
    assert not torch.equal(loaded.network.spread, torch.ones_like(loaded.network.spread))


def test_keys_that_are_left_out_follow_the_recipe_of_the_model_in_training():
    data = Frames(flows(200), batch_size=500)
    trainer(max_epochs=1).fit(NegativeSampling(width=4), datamodule=data)
    assert (data.anomaly_ratio, data.sampler) == (30, "continuous")
    trainer(max_epochs=1).fit(GeometricSeparator(width=4), datamodule=data)
    assert (data.synthetic_ratio, data.sampler, data.batch_size) == (1, "support", 500)


def test_a_detector_does_not_change_when_its_model_trains_on():
    model, data = TheoryClassifier(width=8), small()
    with pytest.raises(InputError, match="has not been fitted"):
        model.to_detector(data)
    trainer().fit(model, datamodule=data)
    detector = model.to_detector(fpr=0.1)
    before = detector.score(flows(9))
    trainer().fit(model, datamodule=data)
    np.testing.assert_array_equal(detector.score(flows(9)), before)
    assert detector.fpr == 0.1
    assert not np.array_equal(model.to_detector().score(flows(9)), before)


class Unnamed(Network):
    def __init__(self, inputs):
        super().__init__()
        self.layer = torch.nn.Linear(inputs, 1)

    def anomaly_score(self, features):
        return self.layer(features).squeeze(1)


class Odd(NetworkModel):
    """Its network has no kind, and its hyperparameters are not plain."""

    def __init__(self, sizes, folder, rate, loss=None):
        super().__init__()
        self.save_hyperparameters()

    def prepare(self, data):
        self.network = Unnamed(data.encoder.width)

    def risk(self, batch):
        return (batch.labels * self.network.anomaly_score(batch.features)).mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), float(self.hparams.rate))


def test_any_subclass_comes_back_from_a_checkpoint_that_holds_only_plain_values(caplog):
    model, fitting = Odd(OmegaConf.create([1, 2]), Path("a"), np.float32(0.5), loss=partial(abs)), trainer()
    fitting.fit(model, datamodule=small())
    loaded = Odd.load_from_checkpoint(fitting.checkpoint_callback.best_model_path, weights_only=True)
    assert dict(loaded.hparams) == {"guard": True, "sizes": [1, 2], "folder": "a", "rate": 0.5, "loss": None}
    np.testing.assert_array_equal(predicted(loaded, small()), predicted(model, small()))
    trainer().fit(loaded, datamodule=small())
    assert "Pass loss to load_from_checkpoint again" in caplog.text


@pytest.mark.parametrize("kind", [*PUBLIC, DeepSvdd])
@pytest.mark.parametrize("precision", ["bf16-mixed", "64-true"])
def test_other_precisions_train_with_clipped_gradients_and_score_as_the_detector_does(kind, precision):
    model, data, fitting = kind(width=24), small(), trainer(precision=precision, gradient_clip_val=1)
    fitting.fit(model, datamodule=data)
    scores = torch.cat(fitting.predict(model, datamodule=data))
    np.testing.assert_allclose(scores, model.to_detector().score(labelled_flows(100, seed=1)), rtol=1e-6)


def test_loaders_without_their_datamodule_are_refused():
    with pytest.raises(InputError, match="needs one of ocad's DataModules"):
        trainer().fit(TheoryClassifier(), small().train_dataloader())


@pytest.mark.parametrize("name", ["theory", "geometric", "cells"])
def test_calling_a_module_scores_encoded_rows_with_gradients(name):
    model, data = MODELS[name](width=8), Wdbc(epoch_steps=2)
    detector = fit(model, data, Loop(max_epochs=1)).detector
    rows = data.fitting[0].clone().requires_grad_()
    scores = model.eval()(rows)
    np.testing.assert_allclose(scores.detach(), detector.scorer(data.encoder.encode_rows(data.normal.fit)), atol=1e-4)
    assert torch.autograd.grad(scores.sum(), rows)[0].any()


@pytest.mark.parametrize("name", ["theory", "geometric", "graded"])
@pytest.mark.parametrize("clipping", [None, 1.0])
def test_a_network_learns_under_a_gradient_scaler_as_on_a_gpu(name, clipping):
    """Left to itself, Lightning takes bfloat16 and no scaler on a CPU."""
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**40)  # the first steps overflow, and must be skipped
    model, data = MODELS[name](width=16), Wdbc(batch_size=32, epoch_steps=20)
    precision = MixedPrecision("16-mixed", "cpu", scaler)
    trainer = Trainer(
        max_epochs=4, plugins=[precision], gradient_clip_val=clipping, logger=False, enable_checkpointing=False
    )
    trainer.fit(model, datamodule=data)
    assert 1 < scaler.get_scale() < 2.0**30
    assert all(weight.isfinite().all() for weight in model.parameters())
    assert trainer.callback_metrics["val_auroc"] > 0.95


def test_validation_gives_the_aupr_of_chance():
    (epoch,) = fit(TheoryClassifier(width=8), Wdbc(), Loop(max_epochs=1)).history
    assert epoch["val_chance"] == pytest.approx(1024 / (1024 + 26))
