"""`diagnose`, in a file's terms: line numbers for positions, and options for parameters."""

import re
import shlex
from dataclasses import replace
from typing import Any

from nearkin.cli.study.problem import Problem
from nearkin.diagnosis.checkup import diagnose
from nearkin.diagnosis.findings import Finding

_POSITIONS = re.compile(r"row (\d+) is row (\d+) again, counting from 0")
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
    findings = diagnose(problem.X, problem.y, model=model, random_state=seed)
    return sorted(
        (_retold(finding, problem, saw_equal_rows) for finding in findings),
        key=lambda each: each.kind != "leak",
    )


def drop_options(finding: Finding) -> str:
    """Return what to type to leave a finding's columns out."""
    return " ".join(f"--drop {shlex.quote(name)}" for name in finding.columns)


def _retold(finding: Finding, problem: Problem, saw_equal_rows: bool) -> Finding:
    def lines(found: re.Match[str]) -> str:
        copy, first = (problem.table.source.at([problem.lines[int(row)]]) for row in found.groups())
        return f"{copy} repeats {first}"

    cure = _CURES.get(finding.kind, finding.cure)
    if finding.kind == "leak":
        cure += f" [{drop_options(finding)}]"
    elif finding.kind == "repeats" and not saw_equal_rows:
        cure += " The score here keeps them in one fold."
    cure = re.sub(r"Set class_weight=.*", _WEIGH_CLASSES, cure)
    return replace(finding, evidence=_POSITIONS.sub(lines, finding.evidence), cure=cure)
