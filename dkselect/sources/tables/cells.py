"""What a CSV column holds, judged by all of its cells."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dkselect.core.text import quoted
from dkselect.sources.tables.dialect import BOOLEAN, MISSING, NUMBER_LIKE, number_pattern
from dkselect.sources.tables.ids import id_by_name
from dkselect.sources.tables.numbers import numbers
from dkselect.sources.tables.table import ID, MOST_SCANNED, NUMBERS, TEXT, Column

# With a mark in place of "#", a number in which that mark may part thousands.
_GROUPED = "[+-]?[1-9][0-9]{0,2}#[0-9]{3}"


@dataclass
class CellCounts:
    """Counts of a column's cells so far.

    others: cells that are neither missing nor numbers.
    lookalikes: those of the others that are meant as numbers.
    stray: the file, line and text of the first of the others.
    whole: every number is written as an integer is printed, and fits 64 bits.
    padded: the length of the longest whole number with a leading zero.
    long: some whole number has more digits than a float holds.
    points, commas: some cell has this mark where it can only be a decimal one.
    grouped, first_grouped: cells such as 1.234, whose point may mark thousands; and as `stray`, the first.
    small: some cell is a whole number under 1,000.
    tidy: all cells were bare numbers, so the next may well be.
    """

    name: str
    decimal: str
    numbers: int = 0
    booleans: int = 0
    missing: int = 0
    others: int = 0
    lookalikes: int = 0
    stray: tuple[str, int, str] | None = None
    whole: bool = True
    padded: int = 0
    long: bool = False
    tidy: bool = True
    points: bool = False
    commas: bool = False
    grouped: int = 0
    first_grouped: tuple[str, int, str] | None = None
    small: bool = False

    def add(self, cells: pa.Array, place: str, lines: Sequence[int]) -> NDArray[np.float64] | None:
        """Counts the cells and returns their values, NaN where there is none; None if none is a number."""
        values = self._parse(cells, place, lines)
        if values is not None and self.decimal == "." and not self.points:
            self._count_points(cells, place, lines)
        return values

    @property
    def has_commas(self) -> bool:
        """Whether this is a column of numbers with decimal commas."""
        return self.commas and self.numbers + self.lookalikes > self.others - self.lookalikes

    def _count_points(self, cells: pa.Array, place: str, lines: Sequence[int]) -> None:
        self.small = self.small or _matches(cells, r" *-?[0-9]{1,3} *").true_count > 0
        if pc.match_substring(cells, ".").true_count:
            grouped = _matches(cells, rf" *{_GROUPED.replace('#', '[.]')} *")
            self.points = (
                _matches(cells, r" *[+-]?[0-9]*[.][0-9]+(?:[eE].*)? *").true_count > grouped.true_count
            )
            if grouped.true_count:
                row = int(numbers(grouped).argmax())
                self.grouped += grouped.true_count
                self.first_grouped = self.first_grouped or (place, lines[row], cells[row].as_py())

    def _parse(self, cells: pa.Array, place: str, lines: Sequence[int]) -> NDArray[np.float64] | None:
        if self.tidy and self.decimal == ".":
            try:
                return self._count(cells, cells.cast(pa.float64()))
            except pa.ArrowInvalid:
                self.tidy = False
        cells = pc.utf8_trim_whitespace(cells)
        is_number, is_missing = _matches(cells, number_pattern(self.decimal)), _matches(cells, MISSING)
        self.missing += is_missing.true_count
        values = None
        if is_number.true_count:
            kept = _only(cells, is_number)
            values = self._count(kept, _floats(kept, self.decimal))
        if is_number.true_count + is_missing.true_count == len(cells):
            return values

        rest = pc.invert(pc.or_(is_number, is_missing))
        if (is_boolean := _matches(cells, BOOLEAN)).true_count:
            self.booleans += is_boolean.true_count
            truth = numbers(_matches(cells, "(?i:true)"))
            values = np.where(numbers(is_boolean), truth, np.float64(np.nan) if values is None else values)
            rest = pc.and_not(rest, is_boolean)
        self.others += rest.true_count
        self.lookalikes += pc.and_(rest, _matches(cells, NUMBER_LIKE)).true_count
        if self.decimal == "." and not self.commas:
            unsure = _matches(cells, _GROUPED.replace("#", ",")).true_count
            self.commas = _matches(cells, r"[+-]?[0-9]*,[0-9]+(?:[eE][+-]?[0-9]+)?").true_count > unsure
        if rest.true_count and self.stray is None:
            row = int(numbers(rest).argmax())
            self.stray = place, lines[row], cells[row].as_py()
        return values

    def _count(self, cells: pa.Array, floats: pa.Array) -> NDArray[np.float64]:
        values = numbers(floats)
        absent = np.isnan(values)
        self.numbers += len(values) - int(absent.sum())
        self.missing += int(absent.sum()) - floats.null_count
        if not ((values == np.rint(values)) | absent).all():
            self.whole = False
            return values
        if (unusual := _matches(cells, "0|-?[1-9][0-9]{0,14}").false_count) > 0:
            padded = cells.filter(_matches(cells, "0[0-9]+"))
            self.padded = max(self.padded, pc.max(pc.binary_length(padded)).as_py() or 0)
            long = cells.filter(_matches(cells, "-?[1-9][0-9]{15,}"))
            self.long |= len(long) > 0 and bool((np.abs(values) >= 2**53).any())
            self.whole &= unusual == len(long) + _matches(cells, MISSING).true_count and _fit_int64(long)
        return values

    def column(self, doubts_points: str) -> Column:
        """doubts_points: whether 1.234 is in doubt in "all" columns, those "mixed" with 856, or "none"."""
        name, meant = self.name, self.numbers + self.booleans + self.lookalikes
        if self.stray:
            mostly = meant >= self.others - self.lookalikes
            return Column(name, TEXT, problem=self._complaint(*self.stray) if mostly else None)
        if self.first_grouped and not self.points and doubts_points != "none":
            place, line, text = self.first_grouped
            # Written in full, a tenth of such fractions would have fewer digits.
            if doubts_points == "all" or (self.small and self.grouped >= 30):
                problem = (
                    f'{place}, column "{name}", line {line:,}: {quoted(text)} may be a fraction or '
                    'thousands. If points mark decimals, pass --decimal "."; if thousands, save it without '
                    "them."
                )
                return Column(name, NUMBERS, np.dtype(np.float64), problem=problem)
        # Two or three digits are as likely a month or a day of the year as a code.
        aside = ID if self.long or self.padded > 3 else "no values" if self.missing and not meant else None
        return Column(name, NUMBERS, np.dtype(np.int64 if self.whole else np.float64), aside=aside)

    def _complaint(self, place: str, line: int, text: str) -> str:
        other = "," if self.decimal == "." else "."
        if re.fullmatch(number_pattern(other), text):
            marks = "commas" if other == "," else "points"
            advice = (
                f'If {marks} mark decimals, pass --decimal "{other}"; if thousands, save it without them.'
            )
        else:
            advice = "Fix or empty the cell, or name the columns to use with --features."
            advice += " If the data starts further down, pass --skip-rows." * (line <= 10)
        return f'{place}, column "{self.name}", line {line:,}: {quoted(text)} is not a number. {advice}'

    def field(self) -> pa.Field:
        """A type that gives back what was written: text, unless a number loses nothing."""
        kind = pa.string()
        if not self.others and not (self.numbers and self.booleans):
            if self.booleans:
                kind = pa.bool_()
            elif self.numbers and self.whole:
                kind = pa.int64()
            elif self.numbers and not (self.padded or self.long or id_by_name(self.name)):
                kind = pa.float64()
        return pa.field(self.name, kind, nullable=self.missing > 0)


def would_merge(chunks: Iterable[pa.Array], decimal: str) -> bool:
    """Whether two different cells are one number, as the codes 1.1 and 1.10 are.

    A column of over a million different cells holds measurements, not codes.
    """
    texts = pa.nulls(0, pa.string())
    for cells in chunks:
        texts = pa.concat_arrays([texts, pc.utf8_trim_whitespace(cells)]).unique()
        if len(texts) > MOST_SCANNED:
            break
    values = convert(texts, pa.float64(), decimal).drop_null()
    return len(values.unique()) < len(values)


def convert(cells: pa.Array, kind: pa.DataType, decimal: str) -> pa.Array:
    """Cells as the type that `CellCounts.field` chose. In text only "" is null, as "NA" is also Namibia."""
    cells = pc.utf8_trim_whitespace(cells)
    cells = _only(cells, pc.invert(_matches(cells, "" if kind == pa.string() else MISSING)))
    return _floats(cells, decimal) if kind == pa.float64() else cells.cast(kind)


def _matches(cells: pa.Array, pattern: str) -> Any:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")


def _only(cells: pa.Array, mask: pa.Array) -> pa.Array:
    return (
        cells if mask.true_count == len(cells) else pc.if_else(mask, cells, pa.nulls(len(cells), cells.type))
    )


def _floats(cells: pa.Array, decimal: str) -> pa.Array:
    return (cells if decimal == "." else pc.replace_substring(cells, decimal, ".")).cast(pa.float64())


def _fit_int64(cells: pa.Array) -> bool:
    try:
        cells.cast(pa.int64())
    except pa.ArrowInvalid:
        return False
    return True
