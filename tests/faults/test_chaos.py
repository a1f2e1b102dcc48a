import subprocess
import sys
from pathlib import Path

import pytest

from tests.faults import chaos


@pytest.mark.timeout(400)
def test_every_promise_holds_through_kills_and_faults():
    findings, counts = chaos.run(kills=8, seed=1, clients=4)
    assert findings == []
    assert counts["kills"] == 8
    assert min(counts["status ok"], counts["receipts checked"]) > 0


def test_the_checker_shares_no_code_with_the_service():
    code = "import sys, tests.faults.checker, tests.faults.docker_view; print(*sys.modules)"
    root = Path(__file__).parents[2]
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=root, text=True).split()
    assert {"orchestrator", "action_executor"}.isdisjoint(loaded)
