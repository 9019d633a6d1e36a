"""Names now in `scoring` and `folds`. `reporting` is for its only user to take."""  # RENAMED

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from nearkin.model_selection.folds import check_two_classes as check_two_classes  # RENAMED
from nearkin.model_selection.folds import check_two_rows as check_two_rows  # RENAMED
from nearkin.model_selection.folds import one_output as one_output  # RENAMED
from nearkin.model_selection.scoring import Curve as Curve  # RENAMED
from nearkin.model_selection.scoring import SelfTuning as SelfTuning  # RENAMED
from nearkin.model_selection.scoring import plot_curves as plot_curves  # RENAMED


@contextlib.contextmanager
def reporting(progress: Any) -> Iterator[Callable[[float], object]]:
    """Yield the function to call with the fraction done: the caller's, or one that draws a bar."""
    if callable(progress):
        yield progress
    elif progress:
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True)) as bar:
            task = bar.add_task("Tuning", total=1)
            yield lambda done: bar.update(task, completed=done)
    else:
        yield lambda done: None
