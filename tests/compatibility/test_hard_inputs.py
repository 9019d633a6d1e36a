"""An outside list of inputs that break other tools, where it lies beside the project."""

import subprocess
import sys


def test_every_hard_input_holds(shared):
    script = shared / "checks" / "hard_inputs.py"
    command = [sys.executable, script, "nearkin"]

    result = subprocess.run(command, capture_output=True, text=True, check=False)

    assert result.returncode == 0, result.stdout + result.stderr
