"""How a CSV file is laid out, judged from its first lines: its separator, its header and its first row."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from dkselect.errors import DataError

# Stands for bytes that are not UTF-8. Unicode keeps this code for a program's own use, so no file has it.
UNDECODED = "\ufdd0"
# These patterns are read by both Python and Arrow.
MISSING = r"(?i:|na|n/a|#n/a|<na>|-?nan|null|none|\\n|\?)"
BOOLEAN = r"(?i:true|false)"
# Meant as a number, in whatever notation: 12,5 or 1,234.5 or 1 234 or $12 or 12% or (12).
NUMBER_LIKE = (
    "[(+\u2212-]?(?:[$€£¥\ufdd0] ?-?)?"
    "(?:(?:[0-9]{1,3}(?:[,.' \u00a0\u202f\ufdd0][0-9]{3})+|[0-9]+)(?:[.,][0-9]*)?|[.,][0-9]+)"
    "(?:[eE][+-]?[0-9]+)?(?:[ \ufdd0]?[%$€£¥)\ufdd0])?"
)


def number_pattern(decimal: str) -> str:
    digits = f"(?:[0-9]+(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)"
    return f"[+-]?(?:{digits}(?:[eE][+-]?[0-9]+)?|(?i:inf|infinity))"


_is_missing = re.compile(MISSING).fullmatch
_is_value = re.compile(f"{NUMBER_LIKE}|{BOOLEAN}|{number_pattern('.')}").fullmatch
_is_year = re.compile("(19|20)[0-9][0-9]").fullmatch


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
    chosen, rows = _separate(lines, sep, decimal, skip_rows or 0)
    if not rows:
        after = f" after line {skip_rows:,}" if skip_rows else ""
        raise DataError(f"{place} is empty{after}. Check the file.")
    body = _body(rows)
    width = len(body[0].cells)
    numeric = [j for j in range(width) if _mostly_values([row.cells[j] for row in body])]
    header, first = _find_header(rows, width, numeric, place, told=skip_rows is not None)

    notes = []
    if passed := [row.start + 1 for index, row in enumerate(rows[:first]) if index != header]:
        where = f"line {passed[0]}" if len(passed) == 1 else f"{len(passed)} lines from line {passed[0]}"
        notes.append(f"Skipped {where} of {place}, above the data.")
    if header is not None:
        names = _names(rows[header].cells, rows[first:], width)
        if any(_is_value(name) for name in names):
            notes.append(
                f"Line {rows[header].start + 1} of {place} is taken as the header, though it has numbers."
            )
        return Dialect(chosen, names, rows[first - 1].stop, tuple(notes))

    if passed and sep is None and all(_is_value(chosen.join(row.cells)) for row in body) and width > 1:
        raise DataError(
            f'{place}, line {body[0].start + 1:,}: "{chosen.join(body[0].cells)}" may be one number or '
            f'several. If commas mark decimals, pass --decimal ","; if these are columns, --sep "{chosen}".'
        )
    notes.append(f"{place} has no header, so its columns are named column1, column2 and so on.")
    return Dialect(chosen, [f"column{j + 1}" for j in range(width)], rows[first].start, tuple(notes))


def _separate(lines: Sequence[str], sep: str | None, decimal: str, skip: int) -> tuple[str, list[_Row]]:
    """The separator that leaves the most text in cells that are numbers, and the rows it gives."""
    splits = {each: _split(lines, each, skip) for each in sep or "\t;|,"}
    scores = {each: _score(rows, decimal) for each, rows in splits.items()}
    best = max(scores, key=scores.__getitem__)
    # Any text has spaces, so they part columns only in a file of mostly numbers that nothing else parts.
    if sep is None and (0, 0) < scores[best] <= (0, 1) and (spaced := _split(lines, " ", skip)):
        cells = [cell for row in _body(spaced) for cell in row.cells]
        if _mostly_values(cells) and _score(spaced, decimal)[0]:
            return " ", spaced
    return best, splits[best]


def _split(lines: Sequence[str], sep: str, skip: int) -> list[_Row]:
    reader = csv.reader(lines[skip:], delimiter=sep, skipinitialspace=True)
    rows, start = [], skip
    for cells in reader:
        if any(cells := [cell.strip() for cell in cells]):
            rows.append(_Row(cells, start, skip + reader.line_num))
        start = skip + reader.line_num
    return rows


def _body(rows: list[_Row]) -> list[_Row]:
    """Rows that stand for the data: of the commonest length among the later ones, as titles come first."""
    later = rows[len(rows) // 2 :]
    width = Counter(len(row.cells) for row in later).most_common(1)[0][0]
    return [row for row in later if len(row.cells) == width]


def _score(rows: list[_Row], decimal: str) -> tuple[int, int]:
    if not rows:
        return 0, 0
    body = _body(rows)[:30]
    width = len(body[0].cells)
    # "1,2" alone on a line is two numbers, unless the user says that commas mark decimals.
    test = _is_value if width > 1 else re.compile(number_pattern(decimal)).fullmatch
    return sum(len(cell) for row in body for cell in row.cells if test(cell)), width


def _mostly_values(cells: list[str]) -> bool:
    present = [cell for cell in cells if not _is_missing(cell)]
    return 2 * sum(bool(_is_value(cell)) for cell in present) > len(present)


def _find_header(
    rows: list[_Row], width: int, numeric: list[int], place: str, *, told: bool
) -> tuple[int | None, int]:
    """The positions in `rows` of the header, if any, and of the first row of data.

    If the user `told` where the header is, wordy rows right below it, such as units, are passed over.
    """
    if not numeric:
        header = next(index for index, row in enumerate(rows) if told or len(row.cells) >= width)
        return header, header + 1
    wordy, first = _above_data(rows, width, numeric)
    if not wordy:
        # What seemed a remark above a header is, without one, a row with gaps.
        return None, next(i for i, row in enumerate(rows) if i == first or _is_row(row, width, numeric))
    if told:
        return wordy[0], first

    ranks = {index: _rank(rows[index]) for index in wordy}
    *earlier, header = (index for index in wordy if ranks[index] == max(ranks.values()))
    rivals = [i for i in wordy if i > header or (i in earlier and rows[i].stop == rows[header].start)]
    if rivals:
        upper, lower = sorted(rows[index].start + 1 for index in (header, rivals[0]))
        raise DataError(
            f"{place}: lines {upper} and {lower} both look like headers. Pass --skip-rows {upper - 1} if the "
            f"column names are on line {upper}, or --skip-rows {lower - 1} if they are on line {lower}."
        )
    return header, header + 1


def _above_data(rows: list[_Row], width: int, numeric: list[int]) -> tuple[list[int], int]:
    """The rows that have words where the data has numbers, and the first row of that data."""
    wordy: list[int] = []
    headed = False
    for index, row in enumerate(rows):
        cells = [row.cells[j] for j in numeric if j < len(row.cells) and not _is_missing(row.cells[j])]
        values = [cell for cell in cells if _is_value(cell)]
        n_words = len(cells) - len(values)
        fits = 2 * len(row.cells) > width and (any(row.cells[1:]) or len(numeric) == 1)
        may_be_names = fits and bool(values) and not headed
        if (n_words and not values) or (may_be_names and _are_names(values, n_words, rows[index:], numeric)):
            wordy += [index] * fits
            headed |= fits and 2 * _rank(row)[0] > width and not _is_remark(row, width)
        elif headed or (not _is_remark(row, width) and (values or len(row.cells) == width)):
            return wordy, index
    return wordy, len(rows)


def _is_row(row: _Row, width: int, numeric: list[int]) -> bool:
    return len(row.cells) == width and any(_is_value(row.cells[j]) for j in numeric)


def _is_remark(row: _Row, width: int) -> bool:
    """A comment, a title, or export details such as "Rows:,344"."""
    start = row.cells[0]
    short = width > 1 and not any(row.cells[2 if width > 3 else 1 :])
    return (start.startswith("#") or start.endswith(":") or short) and not (
        _is_value(start) or _is_missing(start)
    )


def _rank(row: _Row) -> tuple[int, bool]:
    """How well a row serves as the header: its different names, counting an index's blank one."""
    return len({row.cells[0], *filter(None, row.cells)}), not row.cells[0].startswith("#")


def _are_names(values: list[str], n_words: int, rows: list[_Row], numeric: list[int]) -> bool:
    """Whether the numbers in the first of `rows` name the columns, as 0, 1, 2 or years or wavelengths do."""
    below = [[row.cells[j] for j in numeric if j < len(row.cells)] for row in rows[1:20]]
    if n_words > len(values) or _stand_apart(values, below):
        return True
    first = _evenly_rising(values)
    if not first or (below and all(len(_evenly_rising(cells)) > 2 for cells in below)):
        return False
    later = [cell for cells in below for cell in cells]
    if all(map(_is_year, values)):
        return n_words > 0 or (len(first) > 1 and not any(map(_is_year, later)))
    fractions = 2 * sum(not cell.lstrip("-").isdigit() for cell in later) > len(later)
    unlike_data, from_zero = n_words > 0 or fractions, first == list(range(len(first)))
    if len(first) > 2:
        return from_zero or unlike_data
    return from_zero and (unlike_data or not rows[0].cells[0])


def _stand_apart(cells: list[str], below: list[list[str]]) -> bool:
    """Whether `cells` rise or fall throughout, as wavelengths do, and are unlike every row `below`."""
    try:
        first, *rest = (
            [float(cell.replace(",", ".")) for cell in row]
            for row in (cells, *below)
            if len(row) == len(cells) and all(map(_is_value, row))
        )
    except ValueError:
        return False
    steps = {(b > a) - (b < a) for a, b in pairwise(first)}
    if steps not in ({1}, {-1}) or len(rest) < 5:
        return False
    columns = list(zip(*rest, strict=True))
    reach = (10 if len(first) < 3 else 3) * max(max(column) - min(column) for column in columns)
    far = all(
        not min(column) - reach <= name <= max(column) + reach
        for name, column in zip(first, columns, strict=True)
    )
    whole = all(cell.isdigit() for cell in cells) and sum(
        value % 1 > 0 for row in rest for value in row
    ) > 0.95 * len(rest) * len(first)
    return (whole and len(first) > 2) or (far and (len(first) > 2 or whole) and min(first) > 0)


def _evenly_rising(cells: list[str]) -> list[int]:
    """The cells as whole numbers if they rise in equal steps, else none."""
    if not all(re.fullmatch("0|[1-9][0-9]{0,8}", cell) for cell in cells):
        return []
    whole = [int(cell) for cell in cells]
    steps = {b - a for a, b in pairwise(whole)}
    return whole if len(steps) < 2 and min(steps, default=1) > 0 else []


def _names(cells: list[str], data: list[_Row], width: int) -> list[str]:
    names = [" ".join(cell.split()) for cell in cells]
    # numpy.savetxt writes its header as a comment.
    names[0] = names[0].removeprefix("# ")
    if len(names) == width + 1 and names[0] == "#":
        names.pop(0)
    while len(names) > width and not names[-1]:
        names.pop()
    if len(names) < width and not any(cell for row in data for cell in row.cells[len(names) :]):
        names += [""] * (width - len(names))
    if len(names) == width - 1:
        # R leaves its column of row names out of the header. Any other missing name fails the first row.
        keys = [row.cells[0] for row in data]
        counted = keys == [str(number + 1) for number in range(len(keys))]
        if counted or (len(set(keys)) == len(keys) and not _mostly_values(keys)):
            names.insert(0, "")
    return names
