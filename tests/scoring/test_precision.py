import numpy as np
import pytest
import torch
from torch.nn.modules.module import register_module_forward_hook

from ocad.scoring.precision import full_precision
from tests.making import flows


@pytest.fixture(autouse=True)
def _restored():
    yield
    torch.set_float32_matmul_precision("highest")


def test_scores_and_reasons_are_worked_out_in_full_whatever_the_program_has_chosen(detector):
    rows, seen = flows(200, seed=1).assign(bytes=10**7), set()
    before = detector.explain(rows)
    torch.set_float32_matmul_precision("medium")
    with register_module_forward_hook(lambda *_: seen.add(torch.get_float32_matmul_precision())):
        after = detector.explain(rows)
    assert (seen, torch.get_float32_matmul_precision()) == ({"highest"}, "medium")
    np.testing.assert_array_equal(after.score, before.score)


def test_the_choice_comes_back_only_when_the_last_user_has_gone():
    torch.set_float32_matmul_precision("high")
    first, second = full_precision(), full_precision()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert torch.get_float32_matmul_precision() == "highest"
    second.__exit__(None, None, None)
    assert torch.get_float32_matmul_precision() == "high"


@pytest.mark.skipif(torch.__version__ < "2.9", reason="the setting is newer")
def test_a_back_ends_own_setting_is_raised_and_put_back_too():
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    with full_precision():
        assert torch.backends.cuda.matmul.fp32_precision == "ieee"
    assert torch.backends.cuda.matmul.fp32_precision == "tf32"
