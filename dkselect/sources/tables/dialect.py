"""How a CSV file is laid out, judged from its first lines: the separator, the header, and where data starts."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from dkselect.errors import DataError

# These patterns are read by both Python and Arrow.
MISSING = r"(?i:|na|n/a|#n/a|<na>|-?nan|null|none|\\n|\?)"
BOOLEAN = r"(?i:true|false)"
# Meant as a number, in whatever notation: 12,5 or 1,234.5 or 1 234 or $12 or 12% or (12).
NUMBER_LIKE = (
    "[(+\u2212-]?[$€£¥]? ?[+-]?(?:[0-9]{1,3}(?:[,.' \u00a0\u202f][0-9]{3})+|[0-9]*[.,]?[0-9])(?:[0-9]*[.,]?[0-9]*)"
    r"(?:[eE][+-]?[0-9]+)? ?[%$€£¥)]?"
)
# The comma comes after the others because it also turns up inside numbers; a space turns up inside any text.
_SEPARATORS = "\t;|, "


def number_pattern(decimal: str) -> str:
    return rf"[+-]?(?:(?:[0-9]+[{decimal}]?[0-9]*|[{decimal}][0-9]+)(?:[eE][+-]?[0-9]+)?|(?i:inf|infinity))"


_is_missing = re.compile(MISSING).fullmatch
_is_value = re.compile(f"{NUMBER_LIKE}|{BOOLEAN}|{number_pattern('.')}").fullmatch


@dataclass(frozen=True)
class Dialect:
    """names: one per field; "" if the header gives none.

    skip: lines before the first row of data.
    """

    sep: str
    names: list[str]
    skip: int
    notes: tuple[str, ...]


class _Row(NamedTuple):
    """`start` and `stop` count the lines before the row and up to its end."""

    cells: list[str]
    start: int
    stop: int


def sniff(lines: Sequence[str], place: str, sep: str | None, decimal: str, skip_rows: int | None) -> Dialect:
    """`lines` are the file's first, including the `skip_rows` above the header."""
    splits = {each: _split(lines, each, skip_rows or 0) for each in sep or _SEPARATORS}
    chosen = max(splits, key=lambda each: _fitness(splits[each], each, decimal))
    rows = splits[chosen]
    if not rows:
        raise DataError(
            f"{place} is empty{f' after line {skip_rows:,}' if skip_rows else ''}. Check the file."
        )
    width = _width(rows)
    body = [row for row in rows[len(rows) // 2 :] if len(row.cells) == width]
    numeric = [j for j in range(width) if _mostly_values([row.cells[j] for row in body])]
    header, first = _find_header(rows, width, numeric, place, told=skip_rows is not None)
    if (
        header is None
        and first
        and sep is None
        and (chosen, width) == (",", 2)
        and all(map(str.isdigit, body[-1].cells[1:]))
    ):
        raise DataError(
            f'{place}, line {rows[first].start + 1:,}: "{",".join(rows[first].cells)}" may be one number or two. '
            'If commas mark decimals, pass --decimal ","; if they part columns, --sep ",".'
        )

    skip = rows[first].start if first < len(rows) else rows[-1].stop
    notes = []
    if passed := [row.start + 1 for index, row in enumerate(rows[:first]) if index != header]:
        where = f"line {passed[0]}" if len(passed) == 1 else f"{len(passed)} lines from line {passed[0]}"
        notes.append(f"Skipped {where} of {place}, above the data.")
    if header is None:
        names = [f"column{j + 1}" for j in range(width)]
        notes.append(f"{place} has no header, so its columns are named column1, column2 and so on.")
    else:
        names = _names(rows[header].cells, rows[first:], width)
    return Dialect(chosen, names, skip, tuple(notes))


def _split(lines: Sequence[str], sep: str, skip: int) -> list[_Row]:
    reader = csv.reader(lines[skip:], delimiter=sep, skipinitialspace=True)
    rows, start = [], skip
    for cells in reader:
        if any(cells := [cell.strip() for cell in cells]):
            rows.append(_Row(cells, start, skip + reader.line_num))
        start = skip + reader.line_num
    return rows


def _width(rows: list[_Row]) -> int:
    """The commonest number of fields, going by the later rows, as titles come first."""
    return Counter(len(row.cells) for row in rows[len(rows) // 2 :]).most_common(1)[0][0]


def _fitness(rows: list[_Row], sep: str, decimal: str) -> tuple[float, float]:
    """The right separator leaves the most cells that are numbers, in rows of one length."""
    if not rows:
        return 0, 0
    width, later = _width(rows), rows[len(rows) // 2 :][:40]
    even = [row for row in later if len(row.cells) == width]
    regular = len(even) / len(later)
    # "1,2" alone on a line is two numbers, unless the user says that commas mark decimals.
    test = _is_value if width > 1 else re.compile(number_pattern(decimal)).fullmatch
    cells = [cell for row in even for cell in row.cells if not _is_missing(cell)]
    share = sum(bool(test(cell)) for cell in cells) / max(1, len(cells))
    if sep == " ":  # only as a last resort, or for a file of nothing but numbers
        return (share if share == 1 and regular > 0.9 else share / 1e6), 0
    return round(regular) * share, regular * (width > 1 and sep != decimal) + (sep != decimal)


def _mostly_values(cells: list[str]) -> bool:
    present = [cell for cell in cells if not _is_missing(cell)]
    return 2 * sum(bool(_is_value(cell)) for cell in present) > len(present)


def _find_header(
    rows: list[_Row], width: int, numeric: list[int], place: str, *, told: bool
) -> tuple[int | None, int]:
    """The positions in `rows` of the header, if any, and of the first row of data.

    A row with a number where numbers belong is never passed over, unless those numbers are evidently names.
    """
    if not numeric:
        header = next(index for index, row in enumerate(rows) if told or len(row.cells) >= width)
        return header, header + 1
    wordy: list[int] = []
    first = len(rows)
    for index, row in enumerate(rows):
        cells = [row.cells[j] for j in numeric if j < len(row.cells)]
        values = [cell for cell in cells if _is_value(cell)]
        has_words = any(not _is_missing(cell) and not _is_value(cell) for cell in cells)
        headed = any(_names_all(rows[each], width) for each in wordy)
        if (
            values
            and not headed
            and len(row.cells) == width
            and _are_names(values, has_words, rows[index + 1 :], numeric)
        ):
            return index, index + 1
        if not headed and _is_preamble(rows, index, width, numeric):
            continue
        if values or (not has_words and (headed or any(cells))):
            first = index
            break
        if has_words and 2 * len(row.cells) > width:
            wordy.append(index)
    if not wordy:
        return None, first
    if told:
        return wordy[0], first
    full = [index for index in wordy if _names_all(rows[index], width)]
    if not full:
        return wordy[-1], wordy[-1] + 1
    header, below = full[-1], [index for index in wordy if index > full[-1]]
    above = [index for index in full[-2:-1] if rows[index].stop == rows[header].start]
    if above or below:
        upper, lower = (rows[index].start + 1 for index in [*above, header, *below][:2])
        raise DataError(
            f"{place}: lines {upper} and {lower} both look like headers. Pass --skip-rows {upper - 1} if the "
            f"column names are on line {upper}, or --skip-rows {lower - 1} if they are on line {lower}."
        )
    return header, header + 1


def _names_all(row: _Row, width: int) -> bool:
    """Whether a row has a different name for each column. An index's or a stray last column's may lack."""
    names = [cell for cell in row.cells if cell]
    return (
        len(set(names))
        == len(names)
        >= width - (not row.cells[0] or len(row.cells) < width) - (width > 2 and not row.cells[-1])
    )


def _is_preamble(rows: list[_Row], index: int, width: int, numeric: list[int]) -> bool:
    """A comment, or a "Rows:,344" line of export details, with a proper header further down."""
    cells = rows[index].cells
    remark = cells[0].startswith("#") or cells[0].endswith(":") or (width > 3 and not any(cells[2:]))
    return (
        remark
        and not _is_value(cells[0])
        and index < 100
        and any(
            _names_all(row, width)
            and not any(_is_value(cell) or (cell and _is_missing(cell)) for cell in row.cells)
            and not row.cells[0].startswith("#")
            for row in rows[index + 1 : 100]
        )
    )


def _are_names(values: list[str], has_words: bool, below: list[_Row], numeric: list[int]) -> bool:
    """Whether the numbers in a first row name the columns, as 0, 1, 2 or years or wavelengths do."""
    if not all(re.fullmatch("0|[1-9][0-9]*", value) for value in values):
        return False
    whole = [int(value) for value in values]
    steps = {b - a for a, b in pairwise(whole)}
    if (
        len(steps) > 1
        or min(steps, default=1) <= 0
        or len(whole) + has_words < len(numeric) - 1 - has_words * len(numeric)
    ):
        return False
    years, from_zero = all(1900 <= value <= 2100 for value in whole), whole == list(range(len(whole)))
    later = [row.cells[j] for row in below[:20] for j in numeric if j < len(row.cells)]
    fractions = 2 * sum(not cell.lstrip("-").isdigit() for cell in later) >= len(later)
    if len(whole) >= 3:
        return years or from_zero or fractions or has_words
    return (from_zero and (fractions or has_words)) or (
        years and (has_words or (len(whole) == 2 and fractions))
    )


def _names(cells: list[str], data: list[_Row], width: int) -> list[str]:
    names = [" ".join(cell.split()) for cell in cells]
    names[0] = names[0].removeprefix("# ")  # as numpy.savetxt writes it
    while len(names) > width and not names[-1]:
        names.pop()
    if len(names) == width + 1 and names[0] == "#":
        names.pop(0)
    if len(names) == width - 1 and any(row.cells[-1] for row in data):
        # R leaves its column of row names out of the header. Any other missing name fails the first row.
        keys = [row.cells[0] for row in data]
        counted = keys == [str(number + 1) for number in range(len(keys))]
        if counted or (len(set(keys)) == len(keys) and not _mostly_values(keys)):
            names.insert(0, "")
    elif len(names) < width and not any(cell for row in data for cell in row.cells[len(names) :]):
        names += [""] * (width - len(names))
    return names
