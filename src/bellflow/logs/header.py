"""Finding a table's header, and the place of each column that is used."""

import difflib
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from bellflow.errors import UsageError
from bellflow.io.columns import Columns, fold, positions

MAX_HEADER_LINE = 200
NUMERIC_ROLES = "state", "action", "reward", "next_state"
FLAG_ROLES = "terminated", "truncated"
_NUMBERED = {"state": "obs", "action": "action"}
_MOST_NAMES_SHOWN = 30


@dataclass(frozen=True)
class Header:
    names: list[str]
    roles: dict[str, list[int]]
    """The fields of `Columns`, and next_state, for those that the table has."""

    def used(self, *roles: str) -> list[int]:
        """The places of these roles' columns, or of all that are used."""
        return sorted({index for role in roles or self.roles for index in self.roles.get(role, [])})

    def named(self, asked: Columns) -> Columns:
        """`asked`, with state and action spelt as the table spells them."""
        spelt: dict[str, Any] = {role: tuple(self.names[index] for index in self.roles[role]) for role in _NUMBERED}
        return replace(asked, **{role: names for role, names in spelt.items() if getattr(asked, role)})

    def describe(self) -> str:
        parts = [
            f"{role.replace('_', ' ')}: {_listed(self.names[i] for i in at)}" for role, at in self.roles.items()
        ]
        used = set(self.used())
        if unused := [name for index, name in enumerate(self.names) if name and index not in used]:
            parts.append(f"not used: {_listed(unused)}")
        return "; ".join(parts)


def find_header[Place](
    candidates: Iterable[tuple[Place, Sequence[object]]], asked: Columns, source: str
) -> tuple[Place, Header]:
    """The first candidate row that names the state and the action. Whatever is above it is a title."""
    wanted = [name for role, stem in _NUMBERED.items() for name in getattr(asked, role) or [f"{stem}_0"]]
    keys = set(map(fold, wanted))
    rows = []
    for place, cells in candidates:
        rows.append(names := ["" if cell is None else str(cell).strip() for cell in cells])
        if keys <= set(map(fold, names)):
            return place, Header(names, _roles(names, asked, source))
    # For the message: the row of words with the most of those names, or else with most rows of its width.
    widths = Counter(len(names) for names in rows if len(names) > 1)
    likeliest = max(
        filter(_is_words, rows),
        key=lambda names: (len(keys & set(map(fold, names))), widths[len(names)], sum(map(bool, names))),
        default=None,
    )
    if not likeliest:
        raise UsageError(f"{source} has no header: none of its first {MAX_HEADER_LINE} rows names columns.")
    raise _missing(next(name for name in wanted if not positions(name, likeliest)), likeliest, asked, source)


def _is_words(cells: list[str]) -> bool:
    return sum(bool(re.match(r"[^\W\d]", cell)) for cell in cells) > sum(map(bool, cells)) / 2


def _roles(names: list[str], asked: Columns, source: str) -> dict[str, list[int]]:
    def place(name: str) -> int:
        found = positions(name, names) if counts[fold(name)] != 1 else [keys.index(fold(name))]
        if not found:
            raise _missing(name, names, asked, source)
        if len(found) > 1:
            raise UsageError(
                f"{source} has {name!r} in its header twice, as columns {found[0] + 1} and {found[1] + 1}. "
                "Rename one."
            )
        return found[0]

    keys = list(map(fold, names))
    counts, roles = Counter(keys), {}
    for role in (field.name for field in fields(Columns)):
        if given := getattr(asked, role):
            roles[role] = [place(name) for name in (given if role in _NUMBERED else [given])]
        elif stem := _NUMBERED.get(role):
            count = sum(bool(re.fullmatch(rf"{stem}_\d+", key)) for key in counts)
            roles[role] = [place(f"{stem}_{index}") for index in range(count)]
        elif role in counts and role != "time":
            roles[role] = [place(role)]
    following = [f"next_{keys[index]}" for index in roles["state"]]
    if all(name in counts for name in following) or (not asked.state and following[0] in counts):
        roles["next_state"] = [place(name) for name in following]

    inputs = roles["state"] + roles["action"]
    if twice := [index for index, count in Counter(inputs).items() if count > 1]:
        raise UsageError(f"The column {names[twice[0]]!r} is given twice among the state and the action.")
    return roles


def _missing(name: str, names: list[str], asked: Columns, source: str) -> UsageError:
    names = [other for other in names if other]
    if name in ("obs_0", "action_0") and not (asked.state and asked.action):
        cure = "Say which are which with --state and --action."
    else:
        cure = f"Did you mean {difflib.get_close_matches(name, names, n=1, cutoff=0)[0]!r}?"
    return UsageError(f"{source} has no column {name!r}. Its columns are {_listed(names)}. {cure}")


def _listed(names: Iterable[str]) -> str:
    shown = [repr(name[:60]) for name in names]
    return ", ".join(
        shown if len(shown) <= _MOST_NAMES_SHOWN else [*shown[: _MOST_NAMES_SHOWN - 1], "...", shown[-1]]
    )
