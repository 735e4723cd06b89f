"""Keeping a job's notices for its report."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

from fracdask.errors import Notice


@contextlib.contextmanager
def collected_notices() -> Iterator[list[str]]:
    """Yield a list that gathers each distinct `Notice`; they are still shown, once each."""
    notices: list[str] = []
    with warnings.catch_warnings(action="always", category=Notice):
        show = warnings.showwarning

        def gather(message: Warning | str, category: type[Warning], *rest: Any) -> None:
            if issubclass(category, Notice):
                if str(message) in notices:
                    return
                notices.append(str(message))
            show(message, category, *rest)

        warnings.showwarning = gather  # type: ignore[assignment]
        yield notices
