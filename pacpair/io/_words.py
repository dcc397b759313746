"""Users' words: how they are compared, and how messages quote them."""

import re
import unicodedata
from collections.abc import Iterable

NO_VALUE = ("", "na", "n/a", "nan", "null")  # folded, in a column of labels or outcomes

_LISTED = 12
_LONGEST = 60


def fold(text: str) -> str:
    """The form in which names and values are compared.

    >>> fold(" Home  Team"), fold("+1.0")
    ('home_team', '1')
    """
    text = re.sub(r"[\s_]+", "_", unicodedata.normalize("NFKC", text).strip().casefold())
    return re.sub(r"^\+?(-?\d+)(?:[.,]0{1,2})?$", r"\1", text)


def lookalikes(names: Iterable[str]) -> list[str]:
    """A note on names that differ only in case, spaces or punctuation, if any do."""
    alike: dict[str, list[str]] = {}
    for name in names:
        alike.setdefault(re.sub("[_'‘’\"“”.,]", "", re.sub("[–—]", "-", fold(name))), []).append(
            name
        )
    found = [name for group in alike.values() if len(group) > 1 for name in group]
    return [f"These look alike, but are kept apart: {listing(found)}."] if found else []


def printable(text: str) -> str:
    """With control characters spelled out, so that text cannot steer a terminal or break SVG."""
    return re.sub(
        "[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]",
        lambda match: ascii(match[0])[1:-1],
        text,
    )


def shortened(text: str, length: int = _LONGEST) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def quoted(text: str) -> str:
    return f"'{shortened(text)}'"


def listing(values: Iterable[str]) -> str:
    """The first few values, quoted."""
    values = list(values)
    more = f" and {len(values) - _LISTED:,} more" if len(values) > _LISTED else ""
    return ", ".join(map(quoted, values[:_LISTED])) + more


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"
