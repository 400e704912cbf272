from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ocad import InputError
from ocad.data.base import module, prepared
from ocad.data.base.batches import SEEN, SYNTHETIC, Batches
from tests.making import Frames, flows, labelled_flows


@pytest.mark.parametrize(
    ("rows", "sizes"), [(5000, (4000, 500, 500)), (500, (350, 50, 100)), (100, (60, 10, 30)), (3, (1, 1, 1))]
)
def test_calibration_grows_toward_100_rows_in_a_small_table(rows, sizes):
    parts = Frames(flows(rows).assign(duration=np.arange(rows) ** 0.5)).normal
    assert (len(parts.fit), len(parts.validation), len(parts.calibration)) == sizes


def test_an_ordered_split_calibrates_on_the_last_rows_and_max_rows_limits_fitting():
    parts = Frames(flows(1000), split="ordered", max_rows=50).normal
    assert parts.fit.index.tolist() == list(range(50))
    assert parts.calibration.index.tolist() == list(range(900, 1000))


def test_scaling_comes_from_the_fitting_rows_alone():
    data = Frames(flows(1000).assign(duration=np.arange(1000) / 2), split="ordered")
    assert data.encoder.columns[0].high == 799 / 2


@given(st.integers(1, 50), st.integers(0, 20), st.integers(0, 300), st.integers(3, 40), st.integers(1, 3))
def test_ranks_together_get_each_row_once_in_batches_of_bounded_size(normal, seen, synthetic, size, ranks):
    rows = torch.arange(normal + seen, dtype=torch.float32)[:, None]

    def draw(count, generator):
        return torch.full((count, 1), -1.0)

    arguments = rows[:normal], rows[normal:], synthetic, draw, size, lambda: (1, 2), torch.device("cpu")
    loaders = [list(Batches(*arguments, rank, ranks)) for rank in range(ranks)]
    assert len({len(loader) for loader in loaders}) == 1
    batches = [batch for loader in loaders for batch in loader]
    assert max(len(batch.features) for batch in batches) <= size + 3
    features, labels, shares, origins = map(torch.cat, zip(*batches, strict=True))
    assert sorted(features[:, 0].tolist()) == [-1] * synthetic + list(range(normal + seen))
    assert torch.equal(features[labels > 0, 0], origins[labels > 0].float())
    assert shares[labels > 0].sum() / len(batches) == pytest.approx(1)
    assert shares[labels < 0].sum() / len(batches) == pytest.approx(float(seen + synthetic > 0))


def test_thirty_times_the_synthetic_rows_are_never_held_at_once():
    asked = []

    def sampler(encoder, count, generator):
        asked.append(count)
        return torch.zeros(count, encoder.width)

    list(Frames(flows(1000), anomaly_ratio=30, batch_size=310, sampler=sampler).train_dataloader())
    assert asked == [300] * 80


def test_seen_and_synthetic_anomalies_train_together_and_other_groups_do_not():
    data = Frames(labelled_flows(), seen=["long"], anomaly_ratio=0.5)
    origins = torch.cat([batch.origins for batch in data.train_dataloader()])
    assert [(origins >= 0).sum(), (origins == SEEN).sum(), (origins == SYNTHETIC).sum()] == [260, 36, 130]
    assert sorted([*data.prepared_set.seen[0].index, *data.prepared_set.seen[1].index]) == list(range(400, 440))
    with pytest.raises(InputError, match="no group lung"):
        Frames(labelled_flows(), seen=["lung"]).check()


def test_epoch_steps_repeats_a_small_table():
    assert len(list(Frames(flows(300), epoch_steps=7, batch_size=500).train_dataloader())) == 7


@pytest.mark.parametrize(("free", "moved"), [(8 << 30, True), (3 << 30, False)])
def test_rows_stay_on_a_gpu_if_they_leave_half_of_its_memory_free(monkeypatch, free, moved):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free, 80 << 30))
    rows = SimpleNamespace(nbytes=2 << 30, to=lambda device: "moved")
    assert (module._kept_near(rows, torch.device("cuda")) == "moved") == moved


def test_features_too_large_for_memory_are_mapped_from_a_file(monkeypatch):
    expected = Frames(flows(300)).fitting[0]
    monkeypatch.setattr(prepared, "IN_MEMORY_BYTES", 100)
    assert torch.equal(Frames(flows(300)).fitting[0], expected)
