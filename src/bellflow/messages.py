"""Messages for the person at the terminal. They go to stderr, so that stdout holds only results."""

from rich.console import Console

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def notify(message: str) -> None:
    console.print(message)
