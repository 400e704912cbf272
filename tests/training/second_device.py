"""A stand-in for a GPU, which computes on the CPU. It refuses tensors in the wrong place, and notes each wait.

A back end cannot be taken out of torch again, so this runs as a program. It prints what it saw as JSON.
"""

import json
import sys
import traceback
from unittest.mock import patch

import torch
from lightning.pytorch import Callback, Trainer, seed_everything
from lightning.pytorch.accelerators import CPUAccelerator
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from ocad.models import NetworkModel, TheoryClassifier
from ocad.models.catalogue import MODELS
from ocad.scoring import reasons
from ocad.scoring.scorer import Scorer
from tests.making import Frames, labelled_flows

_setup_privateuseone_for_python_backend("second")
torch.second.get_amp_supported_dtype = lambda: [torch.bfloat16]
DEVICE = torch.device("second", 0)
COPIES = {"_to_copy", "copy_"}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
READ_BY_THE_HOST = {"_local_scalar_dense", "item", "is_nonzero", "equal", "nonzero", "masked_select", "_unique2"}
waits, pinned = [], []


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        layout = values.size(), values.stride(), values.storage_offset()
        tensor = torch.Tensor._make_wrapper_subclass(cls, *layout, dtype=values.dtype, device=DEVICE)
        tensor.on_cpu = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return compute(func, args, kwargs or {})


def is_pinned(tensor):
    return any(tensor is each for each in pinned)


def compute(func, args, kwargs):
    name, tensors = (
        func.overloadpacket.__name__,
        [each for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)],
    )
    has_device = any(isinstance(each, OnDevice) for each in tensors)
    has_host = any(not isinstance(each, OnDevice) and each.ndim for each in tensors)  # a CPU scalar goes anywhere
    target = kwargs.get("device")
    lands_on_device = has_device if target is None else target.type == DEVICE.type
    if not has_device and not lands_on_device:
        return func(*args, **kwargs)
    if name == "copy_":
        lands_on_device = isinstance(args[0], OnDevice)
        if has_host and not (lands_on_device and args[2:] == (True,) and is_pinned(args[1])):
            waits.append(name)
    elif name == "_to_copy":
        if has_device != lands_on_device and not (kwargs.get("non_blocking") and is_pinned(args[0])):
            waits.append(name)
    elif name in INDEXING and isinstance(args[0], OnDevice):
        if has_host or any(index is not None and index.dtype == torch.bool for index in args[1]):
            waits.append(name)
    elif has_device and has_host:
        raise RuntimeError(f"{func} got tensors on two devices")
    if name in READ_BY_THE_HOST:
        waits.append(name)
    plain_args, plain_kwargs = tree_map_only(OnDevice, lambda each: each.on_cpu, (args, kwargs))
    result = func(*plain_args, **plain_kwargs | ({} if target is None else {"device": torch.device("cpu")}))
    if not lands_on_device or result is None:
        return result
    result = tree_map_only(torch.Tensor, OnDevice, result)
    return return_and_correct_aliasing(func, args, kwargs, result) if has_device else result


class Operations(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return compute(func, args, kwargs or {})


class Literals(TorchFunctionMode):
    """Tensors from Python's numbers and lists are made below the dispatcher."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func is torch.Tensor.new_tensor and isinstance(args[0], OnDevice):
            return torch.tensor(args[1], dtype=args[0].dtype).to(DEVICE)
        if func in (torch.tensor, torch.as_tensor) and kwargs.get("device") == DEVICE:
            return func(*args, **kwargs | {"device": "cpu"}).to(DEVICE)
        if func is torch.Tensor.pin_memory:
            pinned[:] = [args[0].clone()]
            return pinned[0]
        if func is torch.Tensor.tolist:
            return args[0].cpu().tolist()
        return func(*args, **kwargs)


class Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        generator = super().__new__(cls)
        generator.place = torch.device(device)
        return generator

    def __init__(self, device="cpu"):
        super().__init__()

    @property
    def device(self):
        return self.place


class Accelerator(CPUAccelerator):
    def setup_device(self, device):
        pass


class WaitsInSteps(Callback):
    """From the start of an epoch's second step to that of its last, batching and logging included."""

    def __init__(self):
        self.found = []

    def on_train_batch_start(self, trainer, module, batch, index):
        if index > 1:
            self.found += waits
        waits.clear()


class Misplaced(TheoryClassifier):
    def risk(self, batch):
        return super().risk(batch._replace(shares=torch.ones(len(batch.shares))))


class Waiting(TheoryClassifier):
    def risk(self, batch):
        return super().risk(batch) + 0 * batch.features[batch.labels > 0].sum().item()


def try_out(kind, on_device):
    seed_everything(0, verbose=False)
    data = Frames(
        labelled_flows(), labelled_flows(50, seed=1), seen=["long"], anomaly_ratio=1, epoch_steps=4, batch_size=64
    )
    model, watch = kind(width=24), WaitsInSteps()
    strategy = SingleDeviceStrategy(DEVICE if on_device else "cpu", Accelerator())
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    trainer = Trainer(strategy=strategy, max_epochs=2, callbacks=[watch], inference_mode=False, **quiet)
    trainer.fit(model, datamodule=data)
    scores = torch.cat(trainer.predict(model, datamodule=data))
    detector = model.to_detector().to(strategy.root_device)
    shares = detector.blame(detector.references[:, :3] * 1.1).shares
    normals = detector.explain(labelled_flows(50, seed=1)).normal_1.fillna("").tolist()
    return {"normals": normals, "waits": watch.found, "scores": scores.tolist(), "shares": shares.tolist()}


def main():
    # A tensor that wraps another cannot be viewed in inference mode.
    Scorer._network_scores = torch.no_grad()(Scorer._network_scores.__wrapped__)
    reasons.expected = torch.no_grad()(reasons.expected.__wrapped__)
    networks = {name: kind for name, kind in MODELS.items() if issubclass(kind, NetworkModel)}
    seen = {}
    for name, kind in (networks | {"misplaced": Misplaced, "waiting": Waiting}).items():
        try:
            with Operations(), Literals(), patch("torch.Generator", Generator):
                seen[name] = {"device": try_out(kind, on_device=True)}
            seen[name]["cpu"] = try_out(kind, on_device=False)
        except RuntimeError:
            seen[name] = {"error": traceback.format_exc()}
    json.dump(seen, sys.stdout)


if __name__ == "__main__":
    main()
