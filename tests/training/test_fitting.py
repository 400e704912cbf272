import numpy as np
import pytest
import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import EarlyStopping

from ocad import InputError
from ocad.models.catalogue import MODELS
from ocad.models.theory import TheoryClassifier
from ocad.training import Loop, fit, width_search
from tests.making import Frames, flows


class Watch(Callback):
    def __init__(self, stop_in=None):
        self.synthetic, self.validation, self.weights, self.stop_in = [], [], [], stop_in

    def on_train_batch_start(self, trainer, module, batch, index):
        if trainer.current_epoch == self.stop_in:
            raise TimeoutError
        self.synthetic.append(frozenset(batch.features[batch.labels < 0, 0].tolist()))

    def on_validation_batch_start(self, trainer, module, batch, index):
        self.validation.append(frozenset(batch.features[batch.labels < 0, 0].tolist()))

    def on_train_epoch_end(self, trainer, module):
        self.weights.append(vector(module))


def vector(model):
    return torch.nn.utils.parameters_to_vector(model.parameters()).detach()


@pytest.mark.parametrize(("resample", "draws"), [(True, 4), (False, 1)])
def test_each_epoch_sees_new_synthetic_rows_but_the_same_validation_rows(resample, draws):
    model, watch = TheoryClassifier(width=8, loss="logistic"), Watch()
    fit(model, Frames(flows(200), resample=resample), Loop(max_epochs=4), callbacks=[watch])
    assert len(watch.synthetic) == 4
    assert len(frozenset().union(*watch.synthetic)) == draws * 120
    assert len(set(watch.validation)) == 1


def test_early_stopping_restores_the_best_epoch():
    model, watch = TheoryClassifier(width=16, learning_rate=0.1, loss="logistic"), Watch()
    fitted = fit(model, Frames(flows(200)), Loop(patience=3, warmup_steps=0), callbacks=[watch])
    losses = [epoch["val_loss"] for epoch in fitted.history]
    assert fitted.best_epoch == losses.index(min(losses)) + 1 == len(losses) - 3
    assert torch.equal(vector(model), watch.weights[fitted.best_epoch - 1])


def test_a_validation_loss_of_zero_ends_training():
    rows = flows(2000).assign(**{f"constant_{name}": 5 for name in range(60)})
    history = fit(TheoryClassifier(width=32, learning_rate=0.01), Frames(rows, batch_size=32)).history
    assert [epoch["val_loss"] for epoch in history].index(0) == len(history) - 1


def scripted(losses):
    class Scripted(TheoryClassifier):
        def risk(self, batch):
            return super().risk(batch) if self.training else torch.tensor(float(losses[self.current_epoch]))

    return Scripted(width=4)


@pytest.mark.parametrize(
    ("losses", "warmup_steps", "best"),
    [([1, 0, -1, -2, -1, -1], 0, 4), ([1, -1, 0, 1], 0, 2), ([1, 0, 0, 0], 0, 2), ([1, 0, 1, 1, 1, 1], 5, 2)],
    ids=["through zero", "back to zero", "never below zero", "zero in the warm-up"],
)
def test_a_risk_of_ones_own_may_fall_below_zero(losses, warmup_steps, best):
    fitted = fit(scripted(losses), Frames(flows(200)), Loop(patience=2, warmup_steps=warmup_steps))
    assert (fitted.best_epoch, len(fitted.history)) == (best, len(losses))


@pytest.mark.parametrize("name", ["ns_nn", "geometric", "graded", "cells", "deep_svdd"])
def test_a_resumed_fit_ends_with_the_weights_of_an_unbroken_one(name, tmp_path, monkeypatch):
    monkeypatch.setattr("ocad.training.checkpoints.SAVE_SECONDS", 0)

    def train(checkpoint=None, stop_in=None):
        model, data, watch = MODELS[name](width=8), Frames(flows(200), batch_size=64, epoch_steps=4), Watch(stop_in)
        fit(model, data, Loop(max_epochs=4), checkpoint=checkpoint, callbacks=[watch])
        return vector(model), len(watch.weights)

    for stop_in in (0, 3):
        with pytest.raises(TimeoutError):
            train(tmp_path / "last.ckpt", stop_in)
    (resumed, epochs), (unbroken, _) = train(tmp_path / "last.ckpt"), train()
    assert epochs == 1
    assert torch.equal(resumed, unbroken)


def test_a_fit_that_had_stopped_early_trains_no_further_when_resumed(tmp_path):
    def train():
        model, watch = TheoryClassifier(width=16, learning_rate=0.1, loss="logistic"), Watch()
        fit(model, Frames(flows(200)), Loop(patience=2, warmup_steps=0), checkpoint=tmp_path / "a", callbacks=[watch])
        return vector(model), len(watch.weights)

    (first, _), (second, epochs) = train(), train()
    assert epochs == 0
    assert torch.equal(first, second)


@pytest.mark.filterwarnings("ignore")
def test_lightnings_early_stopping_trains_on_when_resumed_which_is_why_ocad_has_its_own(tmp_path):
    def train(**resume):
        callbacks = [EarlyStopping("val_loss", min_delta=9, patience=1), watch := Watch()]
        trainer = Trainer(max_epochs=9, callbacks=callbacks, logger=False, default_root_dir=tmp_path)
        trainer.fit(TheoryClassifier(width=4), datamodule=Frames(flows(200)), **resume)
        return trainer.checkpoint_callback.best_model_path, len(watch.weights)

    stopped, epochs = train()
    assert epochs == 2
    assert train(ckpt_path=stopped)[1] > 0


def test_only_validated_epochs_are_judged():
    model, watch = TheoryClassifier(width=16, learning_rate=0.1, loss="logistic"), Watch()
    loop = Loop(patience=2, warmup_steps=0, check_val_every_n_epoch=3)
    fitted = fit(model, Frames(flows(200)), loop, callbacks=[watch])
    losses = {epoch["epoch"]: epoch["val_loss"] for epoch in fitted.history if epoch["val_loss"] is not None}
    assert list(losses) == list(range(3, len(fitted.history) + 1, 3))
    assert fitted.best_epoch == min(losses, key=losses.get) == len(fitted.history) - 6
    assert torch.equal(vector(model), watch.weights[fitted.best_epoch - 1])


def test_without_validation_every_epoch_runs_and_the_last_is_kept():
    model, watch = TheoryClassifier(width=16, learning_rate=0.1), Watch()
    loop = Loop(max_epochs=12, patience=1, warmup_steps=0, limit_val_batches=0)
    fitted = fit(model, Frames(flows(200)), loop, callbacks=[watch])
    assert [epoch["val_loss"] for epoch in fitted.history] == [None] * 12
    assert torch.equal(vector(model), watch.weights[-1])


def test_a_damaged_checkpoint_and_a_diverging_loss_are_named(tmp_path):
    (tmp_path / "last.ckpt").write_bytes(b"junk")
    with pytest.raises(InputError, match=r"last\.ckpt is damaged"):
        fit(TheoryClassifier(width=8), Frames(flows(50)), checkpoint=tmp_path / "last.ckpt")
    with pytest.raises(InputError, match=r"model\.learning_rate"):
        fit(TheoryClassifier(width=8, learning_rate=1e30), Frames(flows(50)))


def test_the_width_search_takes_the_smallest_width_that_converges_and_reads_no_test_row():
    class NoTest(Frames):
        def read_test(self):
            raise AssertionError("the search read the test rows")

    data = NoTest(flows(1000).assign(**{f"constant_{name}": 5 for name in range(60)}), batch_size=64)

    def build(width):
        return TheoryClassifier(width=width, learning_rate=1e-2 if width > 10 else 1e-9)

    assert width_search.search_width([64, 4, 32], build, data, Loop()) == 32


def test_a_run_that_is_resumed_after_its_last_epoch_scores_as_it_did(tmp_path):
    def scores():
        data, loop = Frames(flows(400), epoch_steps=3), Loop(max_epochs=1)
        fitted = fit(MODELS["graded"](width=8), data, loop, checkpoint=tmp_path / "last.ckpt")
        return fitted.detector.score(flows(20, 1))

    np.testing.assert_allclose(scores(), scores(), rtol=1e-4, atol=1e-4)
