"""What a command shows until its pipeline runs."""

import time

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from lensmill.text import one_line

_LOG_SECONDS = 1


class Status:
    """A line with a spinner on a terminal; elsewhere, a line for each step, and more for a long loop."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self._spinner = Spinner("dots")
        self._line = Live(self._spinner, console=self._console, transient=True, redirect_stdout=False)
        self._step: str | None = None
        self._due: float | None = None
        """When the loop under way gets its next line in a log."""

    def begin(self, step: str | None) -> None:
        """Shows a step at once, or clears the line."""
        self._step, self._due = step, None
        if not self._console.is_interactive:
            if step:
                self._log(step)
        elif step:
            self.advance(None)
            self._line.start(refresh=True)
        else:
            self._line.stop()

    def advance(self, detail: str | None) -> None:
        """Shows `detail` in place of the step."""
        if not self._step:
            return
        if self._console.is_interactive:
            self._spinner.update(text=Text(one_line(detail or self._step)))
        elif not detail:
            self._due = None
        elif (now := time.monotonic()) >= (self._due or 0):
            if self._due:
                self._log(detail)
            self._due = now + _LOG_SECONDS

    def _log(self, text: str) -> None:
        self._console.print(one_line(text), soft_wrap=True)
