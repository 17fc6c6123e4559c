"""A seeded sample of PyTorch's own op tests. scripts/pytorch_op_tests.py runs them all."""

import random
import runpy
from pathlib import Path

import pytest

pytest.importorskip("torch")
pytest.importorskip("expecttest")

SCRIPT = runpy.run_path(str(Path(__file__).resolve().parents[2] / "scripts/pytorch_op_tests.py"))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", random.Random(0).sample(SCRIPT["cases"](), 40))
def test_an_op_agrees_with_eager(case):
    outcome, remark = SCRIPT["run_case"](case, sample_count=2)
    if outcome in ("untraced", "upstream"):
        pytest.skip(f"{SCRIPT['OUTCOMES'][outcome]}: {remark}")
    assert outcome in ("ours", "partly"), remark
