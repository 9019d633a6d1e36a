"""`diagnose`, in a file's terms: line numbers for positions, and options for parameters."""

import shlex
from dataclasses import replace
from typing import Any

from nearkin.cli.study.problem import Problem
from nearkin.diagnosis import Finding, with_example
from nearkin.diagnosis.adapter import weighs_classes
from nearkin.diagnosis.checkup import diagnose
from nearkin.diagnosis.model_checks import JUDGE_BY_CLASS

_WEIGH_CLASSES = "Use --objective balanced_accuracy, which lets rare classes win votes."
_CURES = {
    "repeats": "Delete the copies if they are mistakes.",
    "one_class": _WEIGH_CLASSES,
    "large_k": "Lower --k, or omit it.",
    "dimensions": "Keep only the columns that matter, with --drop.",
    "slow": "Use fewer columns, with --drop, or a smaller --k.",
}


def examine(problem: Problem, model: Any, seed: int, saw_equal_rows: bool) -> list[Finding]:
    """Return the findings, suspected leaks first."""
    at, findings = problem.table.source.at, []

    def in_lines(copy: int, original: int) -> str:
        return f"{at(problem.lines[[copy]])} repeats {at(problem.lines[[original]])}"

    for finding in diagnose(problem.X, problem.y, model=model, random_state=seed):
        cure = _CURES.get(finding.kind, finding.cure)
        if finding.kind == "leak":
            options = " ".join(f"--drop {shlex.quote(name)}" for name in finding.columns)
            cure += f" [{options}]"
        elif finding.kind == "repeats" and not saw_equal_rows:
            cure += " The score here keeps them in one fold."
        elif finding.kind == "imbalance" and not weighs_classes(model):
            cure = f"{JUDGE_BY_CLASS} {_WEIGH_CLASSES}"
        findings.append(replace(with_example(finding, in_lines), cure=cure))
    return sorted(findings, key=lambda finding: finding.kind != "leak")
