"""Signals stop a run at once, except while a real step is being taken and stored."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


class Interrupts:
    """Turns stop signals into exceptions, so that the safe action is sent and the run is saved."""

    def __init__(self) -> None:
        self._holding = False
        self._pending: int | None = None

    @contextmanager
    def handled(self) -> Iterator[Interrupts]:
        """Take over the signals that the program has not claimed. Only the main thread may."""
        replaced = {}
        if threading.current_thread() is threading.main_thread():
            for number in _STOP_SIGNALS:
                if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
                    replaced[number] = signal.signal(number, self._receive)
        try:
            yield self
        finally:
            for number, handler in replaced.items():
                signal.signal(number, handler)

    @contextmanager
    def held(self) -> Iterator[None]:
        """Put off one signal until the block ends. A second gets through, in case the block hangs."""
        self._holding = True
        try:
            yield
        finally:
            self._holding = False
            if self._pending is not None:
                self._stop(self._pending)

    def _receive(self, number: int, _frame: object) -> None:
        if self._holding and self._pending is None:
            self._pending = number
        else:
            self._stop(number)

    def _stop(self, number: int) -> NoReturn:
        self._pending = None
        raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
