import math
from functools import partial

import numpy as np
import pytest
import torch
from sklearn.neighbors import NearestNeighbors

from ocad import InputError
from ocad.data import Batch
from ocad.models.deep_svdd import DeepSvdd
from ocad.models.graded import GradedClassifier
from ocad.models.ns_nn import NegativeSampling
from ocad.models.shallow import NearestNeighbours, OneClassSvm
from ocad.models.shortcuts import inside_margin
from ocad.models.theory import TheoryClassifier
from ocad.networks.graded import Graded
from ocad.networks.perceptron import Perceptron
from ocad.training import Loop, fit
from tests.making import Frames, flows, labelled_flows


def softplus(x):
    return math.log1p(math.exp(x))


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        ("hinge", 0.8 * (0 + 0.5) / 2 + 0.2 * (0 + 1 + 2) / 3),
        ("logistic", 0.8 * (softplus(-2) + softplus(-0.5)) / 2 + 0.2 * (softplus(-3) + softplus(0) + softplus(1)) / 3),
    ],
)
def test_the_risk_weighs_the_classes_by_s_whatever_their_sizes(loss, expected):
    model = TheoryClassifier(loss=loss, normal_weight=0.8)
    model.network = torch.nn.Flatten(0)  # f(x) = x
    outputs, labels = torch.tensor([[2], [0.5], [-3], [0], [1]]), torch.tensor([1.0, 1, -1, -1, -1])
    shares = torch.tensor([1 / 2] * 2 + [1 / 3] * 3)
    assert float(model.risk(Batch(outputs, labels, shares, labels))) == pytest.approx(expected)


def test_the_short_cut_gives_the_gradients_of_the_whole_batch():
    model, data = TheoryClassifier(width=32, learning_rate=0.01), Frames(flows(2000), batch_size=200)
    fit(model, data, Loop(max_epochs=2))
    batch = next(iter(data.train_dataloader()))
    short = inside_margin(model.network, batch)
    assert 0 < len(short.features) < len(batch.features)
    for whole, part in zip(
        *(torch.autograd.grad(model.risk(each), model.parameters()) for each in (batch, short)), strict=True
    ):
        torch.testing.assert_close(part, whole, rtol=1e-4, atol=1e-6)


def weights_after_training(model):
    """On rows so easy that the margin is soon empty."""
    data = Frames(flows(400).assign(**dict.fromkeys("abcdefghijklmnop", 5)), batch_size=16)
    fit(model, data, Loop(max_epochs=1))
    return torch.nn.utils.parameters_to_vector(model.parameters())


def same_as_hinge(margin):
    """The model cannot know that it is, so it gets whole batches on any device."""
    return torch.relu(1 - margin)


def test_the_stock_model_takes_the_short_cut_and_steps_the_optimiser_when_no_row_is_left(monkeypatch):
    left = []

    def watched(network, batch):
        inside = inside_margin(network, batch)
        left.append(len(inside.features))
        return inside

    monkeypatch.setattr("ocad.models.shortcuts.inside_margin", watched)
    short = weights_after_training(TheoryClassifier(width=32, learning_rate=0.01))
    plain = weights_after_training(TheoryClassifier(width=32, learning_rate=0.01, loss=same_as_hinge))
    assert min(left) == 0
    torch.testing.assert_close(short, plain, rtol=1e-2, atol=1e-3)


def with_penalty(model, batch):
    return TheoryClassifier.risk(model, batch) + 0.01 * model.network(batch.features).square().mean()


class OwnRisk(TheoryClassifier):
    risk = with_penalty


class Centred(Perceptron):
    def forward(self, features):
        return super().forward(features - features.mean(dim=0))


def changed(change):
    class Changed(TheoryClassifier):
        def prepare(self, data):
            super().prepare(data)
            change(self)

    return Changed


def centre(module, inputs, output):
    return output - output.mean(dim=0)


CHANGES = {
    "risk": OwnRisk,
    "risk as an attribute": changed(lambda model: setattr(model, "risk", partial(with_penalty, model))),
    "another network": changed(lambda model: setattr(model, "network", Centred(**model.network.settings))),
    "forward as an attribute": changed(
        lambda model: setattr(model.network.layers[1], "forward", lambda x: x / x.std())
    ),
    "batch norm": changed(lambda model: model.network.layers.insert(1, torch.nn.BatchNorm1d(32))),
    "dropout": changed(lambda model: setattr(model.network.layers[2], "p", 0.3)),
    "spectral norm": changed(lambda model: torch.nn.utils.parametrizations.spectral_norm(model.network.layers[0])),
    "a hook": changed(lambda model: model.network.layers[0].register_forward_hook(centre)),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_changed_risk_or_network_trains_as_on_whole_batches(name):
    model = partial(CHANGES[name], width=32, learning_rate=0.01)
    assert torch.equal(weights_after_training(model()), weights_after_training(model(loss=same_as_hinge)))


@pytest.mark.parametrize("name", CHANGES)
def test_a_changed_risk_or_network_is_validated_by_its_own_risk(name):
    model, data = CHANGES[name](width=32), Frames(flows(200))
    model.prepare(data)
    batch = next(iter(data.val_dataloader()))
    assert model.eval().risk_and_scores(batch)[0] == model.risk(batch)


def test_a_hook_on_the_whole_network_counts_in_validation():
    model, data = TheoryClassifier(width=32), Frames(flows(200))
    model.prepare(data)
    model.network.register_forward_hook(lambda module, inputs, output: 100 * output)
    batch = next(iter(data.val_dataloader()))
    assert model.risk_and_scores(batch)[0] == model.risk(batch)


def test_the_short_cut_does_not_hide_outputs_that_are_no_numbers():
    broken = changed(lambda model: torch.nn.init.constant_(model.network.layers[0].bias, math.nan))
    with pytest.raises(InputError, match="stopped being finite"):
        fit(broken(width=8), Frames(flows(50)), Loop(max_epochs=1, limit_val_batches=0))


def test_a_subclass_of_gradeds_network_is_fitted_by_its_own_method():
    fitted = []

    class OwnNetwork(Graded):
        def fit(self, prototypes, *others):
            fitted.append(len(prototypes))
            super().fit(prototypes, *others)

    class OwnModel(GradedClassifier):
        def prepare(self, data):
            super().prepare(data)
            self.network = OwnNetwork(**self.network.settings)

    fit(OwnModel(width=8, prototypes=20), Frames(flows(200), epoch_steps=1), Loop(max_epochs=1))
    assert fitted == [20]


@pytest.mark.parametrize(("depth", "width", "dropout"), [(2, 64, 0.34), (3, 193, 0.57), (4, 323, 0.8)])
def test_ns_nn_takes_its_size_from_its_depth(depth, width, dropout):
    (model := NegativeSampling(depth=depth)).prepare(Frames(flows(200)))  # d = 7
    assert (model.network.settings["width"], model.network.settings["dropout"]) == (width, dropout)


def test_a_classifier_without_anomalies_is_refused():
    with pytest.raises(InputError, match="needs anomalies"):
        fit(TheoryClassifier(), Frames(flows(50), anomaly_ratio=0))


def test_deep_svdd_keeps_an_epoch_from_after_its_pretraining():
    fitted = fit(
        model := DeepSvdd(), Frames(flows(300), anomaly_ratio=0), Loop(max_epochs=6, patience=1, warmup_steps=0)
    )
    assert fitted.best_epoch > 3
    assert (model.network.centre.abs() >= 0.1).all()
    assert [tuple(weight.shape) for weight in model.network.parameters()] == [(90, 7), (45, 90), (20, 45)]


def test_knn_is_the_mean_distance_to_five_standardised_rows():
    rows, new = np.split(np.random.default_rng(0).normal(0, [1, 100], (330, 2)), [300])
    data = Frames(flows(300)[["duration", "bytes"]].assign(duration=rows[:, 0], bytes=rows[:, 1]))
    detector, fitting = fit(NearestNeighbours(), data).detector, rows[data.normal.fit.index]
    distances = NearestNeighbors().fit(fitting / fitting.std(axis=0)).kneighbors(new / fitting.std(axis=0))[0]
    np.testing.assert_allclose(detector.score(new), distances.mean(axis=1), rtol=1e-4)


def test_a_kernel_method_says_when_it_subsamples():
    fit(model := OneClassSvm(max_rows=100), Frames(flows(1000)))
    assert model.remarks == ["OneClassSvm was fitted on a subsample of 100 of 800 rows."]


@pytest.mark.parametrize("guard", [True, False])
def test_under_the_guard_the_network_trains_on_seen_anomalies_as_it_will_be_shown_them(guard):
    largest = []

    class Watched(TheoryClassifier):
        def risk(self, batch):
            largest.append(float(batch.features.max()))
            return super().risk(batch)

    data = Frames(labelled_flows(), seen=["long"])  # far beyond the normal durations
    fit(Watched(width=8, loss="logistic", guard=guard), data, Loop(max_epochs=1))
    assert len(largest) == 2  # a batch to train, and one to validate
    assert [value <= 1 for value in largest] == [guard] * 2


def test_each_epochs_train_loss_is_the_mean_over_its_own_batches():
    losses = []

    class Watched(TheoryClassifier):
        def training_step(self, batch, batch_idx=0):
            losses.append((loss := super().training_step(batch)).item())
            return loss

    loop = Loop(max_epochs=3, val_check_interval=2)  # a validation within the epoch must not end the count
    history = fit(Watched(width=8), Frames(flows(200), batch_size=50), loop).history
    assert [epoch["train_loss"] for epoch in history] == pytest.approx(np.reshape(losses, (3, -1)).mean(axis=1))


def test_weight_decay_shrinks_the_weights_by_adamws_factor():
    def weights(weight_decay):
        model = TheoryClassifier(width=8, loss=lambda margins: 0 * margins + 1, weight_decay=weight_decay)
        fit(model, Frames(flows(200)), Loop(max_epochs=1))  # one step, with no gradient
        return torch.nn.utils.parameters_to_vector(model.parameters())

    torch.testing.assert_close(weights(100), (1 - 1e-3 * 100) * weights(0))
