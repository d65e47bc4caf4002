"""Excel workbooks: each sheet as a table of the values that Excel last calculated."""

import datetime
import io
import re
import zipfile
from pathlib import Path

import openpyxl
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.worksheet._read_only import ReadOnlyWorksheet
from source import Source, Unreadable, count, table_row

# Nobody reads more than this through a model, and converting it would hold up the turn.
MOST_CHARACTERS_OF_A_SHEET = 1_000_000


class Workbook(Source):
    def __init__(self, path: Path) -> None:
        # Given a path, openpyxl would judge the file by its ending.
        content = path.read_bytes()
        self.values = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        self.formulas = openpyxl.load_workbook(io.BytesIO(content), read_only=True)
        with zipfile.ZipFile(path) as archive:
            self.is_calculated = b'fullCalcOnLoad="1"' not in archive.read("xl/workbook.xml")
        if not self.values.worksheets:
            raise Unreadable("no sheet was found in it. Save it as an ordinary Excel workbook, and not a strict one")
        self.summary = f"an Excel workbook of {count(len(self.values.worksheets), 'sheet')}"

    def text(self) -> str:
        # The first line lists the sheets, for a reader who is shown only the start.
        contents = []
        lines = []
        for values, formulas in zip(self.values.worksheets, self.formulas.worksheets, strict=True):
            name = values.title if values.sheet_state == "visible" else f"{values.title} (hidden)"
            contents.append(f"{name} from line {len(lines) + 2}")
            lines.append(f"--- Sheet {name} ---")
            lines.extend(sheet_lines(values, formulas, self.is_calculated))
        return "\n".join([f"Sheets: {', '.join(contents)}", *lines, ""])


def sheet_lines(values: ReadOnlyWorksheet, formulas: ReadOnlyWorksheet, is_calculated: bool) -> list[str]:
    # Some programs state a wrong size, which would hide the cells outside it.
    values.reset_dimensions()
    formulas.reset_dimensions()
    lines = []
    length = 0
    for number, (value_row, formula_row) in enumerate(zip(values.rows, formulas.rows, strict=True), 1):
        cells = [
            cell_text(value, formula, is_calculated) for value, formula in zip(value_row, formula_row, strict=True)
        ]
        while cells and not cells[-1]:
            cells.pop()
        if not cells:
            continue
        if length > MOST_CHARACTERS_OF_A_SHEET:
            lines.append(f"(Row {number} and those after it are left out. Python's openpyxl can read them.)")
            break
        lines.append(table_row(cells))
        length += len(lines[-1])
    return lines


def cell_text(cell: ReadOnlyCell, formula: ReadOnlyCell, is_calculated: bool) -> str:
    value = cell.value
    # A script that writes a formula leaves its value out, or puts 0 and asks Excel to calculate it on opening.
    # The type "str" marks a formula whose value is an empty text.
    has_no_value = (value is None and cell.data_type != "str") or (value == 0 and not is_calculated)
    if formula.data_type == "f" and has_no_value:
        return f"{getattr(formula.value, 'text', formula.value)} (not calculated)"
    if value is None:
        return ""
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    if isinstance(value, int | float):
        return number_text(value, cell.number_format or "")
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ", "seconds").removesuffix(" 00:00:00")
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
        sign = "-" if value.total_seconds() < 0 else ""
        return f"{sign}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    # Excel stores a carriage return in this way.
    return str(value).replace("_x000D_", "")


def number_text(value: float, number_format: str) -> str:
    """Keeps Excel's 15 digits, and takes from the format only what changes a number's meaning."""
    # Quoted or escaped text in a format is only a label, so a % there does not multiply.
    if "%" in re.sub(r'"[^"]*"|\\.', "", number_format):
        return f"{value * 100:.15g}%"
    if isinstance(value, int) and re.fullmatch("00+", number_format):
        return str(value).zfill(len(number_format))
    digits = str(value) if isinstance(value, int) else f"{value:.15g}"
    # [$€-407] names a currency and a locale, and [$-407] only a locale.
    unit = re.search(r"\[\$([^-\]]+)|(?<!\[)([$€£¥₹%])", number_format)
    return f"{digits} {unit[1] or unit[2]}" if unit else digits
