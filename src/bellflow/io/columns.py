"""What a user's table calls things, and finding those names in a header as people type it."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Columns:
    """A role that is left empty falls to its default name, if the table has that."""

    state: tuple[str, ...] = ()
    action: tuple[str, ...] = ()
    reward: str | None = None
    episode: str | None = None
    time: str | None = None
    terminated: str | None = None
    truncated: str | None = None

    def completed_by(self, other: Columns) -> Columns:
        return Columns(**{role: name or getattr(other, role) for role, name in vars(self).items()})


def split_columns(keywords: Mapping[str, Any]) -> tuple[Columns, dict[str, Any]]:
    """The keyword arguments that name columns, and the others."""
    named: dict[str, Any] = {}
    for role, default in vars(Columns()).items():
        if (given := keywords.get(role)) is not None:
            named[role] = (
                str(given) if default is None else tuple(map(str, [given] if isinstance(given, str) else given))
            )
    return Columns(**named), {name: value for name, value in keywords.items() if name not in vars(Columns())}


def fold(name: object) -> str:
    """A name without what typists vary: letter case, and spaces or underscores in and round it."""
    text = unicodedata.normalize("NFKC", str(name)).casefold()
    return re.sub(r"[\s_]+", "_", text.strip(' \t\r\n\ufeff"#'))


def positions(name: str, header: Sequence[object]) -> list[int]:
    """Where `name` stands in `header`. An exact match wins, so that T and t can be two columns."""
    exact = [index for index, cell in enumerate(header) if str(cell).strip() == name.strip()]
    wanted = fold(name)
    return exact or [index for index, cell in enumerate(header) if fold(cell) == wanted]
