"""An outside list of inputs that break other tools, where it lies beside the project."""

import runpy
import subprocess
import sys


def test_every_hard_input_for_exact_search_holds(shared):
    script = shared / "checks" / "hard_inputs.py"
    cases = [name for name in runpy.run_path(script)["CASES"] if "approximate" not in name]
    command = [sys.executable, script, "nearkin", *cases]

    result = subprocess.run(command, capture_output=True, text=True, check=False)

    assert result.returncode == 0, result.stdout + result.stderr
