"""Write standings as Markdown."""

from collections.abc import Sequence

from benchmarks.job import A_TENTH, NEARKIN, SKLEARN, Finish, Job, Standings

VERDICTS = {True: "met", False: "**missed**", None: "not judged"}


def markdown(results: Sequence[tuple[Job, Standings]]) -> str:
    """Return a table without its empty columns, then a list of the contenders that dropped out."""
    rows = [_cells(job, standings) for job, standings in results]
    headings = [heading for heading in rows[0] if any(row[heading] for row in rows)]
    lines = [headings, ["---"] * len(headings), *([row[h] for h in headings] for row in rows)]
    table = "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
    notes = "\n".join(
        f"- {job.name}, {dropout.contender.name}: {dropout.reason.splitlines()[0]}"
        for job, standings in results
        for dropout in standings.dropouts
    )
    return f"{table}\n\nNot counted:\n\n{notes}" if notes else table


def duration(seconds: float) -> str:
    """Return a time to three significant figures, in the unit that suits it."""
    rounded = float(f"{seconds:.3g}")
    unit, scale = ("s", 1) if rounded >= 1 else ("ms", 1e3) if rounded >= 1e-3 else ("µs", 1e6)
    return f"{rounded * scale:g} {unit}"


def _cells(job: Job, standings: Standings) -> dict[str, str]:
    ours, peer, speedup = standings.fastest(NEARKIN), standings.fastest(), standings.speedup()
    tenth = standings.fastest(A_TENTH)
    peaks = [f"{finish.peak_bytes / 1e6:.0f}" for finish in (tenth, ours) if finish]
    return {
        "Job": job.name,
        "Shape": standings.shape,
        NEARKIN: "**failed**" if standings.nearkin_failed else _time(ours),
        SKLEARN: _time(standings.fastest(SKLEARN)),
        "Fastest right peer": f"{peer.contender.name} {_time(peer)}" if peer else "",
        "Ratio": f"{speedup:.2f}x" if speedup and not tenth else "",
        "Growth": f"{ours.seconds / tenth.seconds:.1f}x" if ours and tenth else "",
        "Peaks": f"{' to '.join(peaks)} MB" if ours and tenth else "",
        "Score": f"{ours.score:.4f}" if ours and ours.score is not None else "",
        "Goal": " / ".join(str(goal) for goal in job.goals),
        "Result": " / ".join(VERDICTS[goal.is_met(standings)] for goal in job.goals),
        "Peak memory / limit": _memory(ours, standings.memory_limit),
    }


def _time(finish: Finish | None) -> str:
    return duration(finish.seconds) if finish else ""


def _memory(finish: Finish | None, limit: int | None) -> str:
    if finish is None or limit is None:
        return ""
    verdict = VERDICTS[finish.peak_bytes <= limit]
    return f"{finish.peak_bytes / 1e6:.0f} / {limit / 1e6:.0f} MB, {verdict}"
