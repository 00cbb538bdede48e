"""Excel and OpenDocument workbooks."""

import re
import zipfile
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

from python_calamine import CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from basketlab.ingest.raw_table import RawTable

UNCALCULATED = "#UNCALCULATED!"  # replaces a formula that has no stored result, which calamine reads as blank
_UNCALCULATED_PATTERN = (
    rb'<c r="([A-Z]+)(\d+)"(?![^>]*t="str")[^>]*><f(?:[^>]*/>|[^>]*>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)


def open_workbook(name: str, stem: str, path: Path, known_headers: Collection[str]) -> list[RawTable]:
    """Return the non-empty worksheets of the workbook at `path`. An error cell becomes its text."""
    with path.open("rb") as file:
        workbook = CalamineWorkbook.from_filelike(file)
    entries = [entry for entry in workbook.sheets_metadata if entry.typ == SheetTypeEnum.WorkSheet]
    tables = []
    for entry in entries:
        sheet = workbook.get_sheet_by_name(entry.name, load_merged_cells=True)
        cells = sheet.to_python(skip_empty_area=False, preserve_errors=True)
        rows = [[cell.value if type(cell) is CellError else cell for cell in row] for row in cells]
        for row_index, column_index in _find_uncalculated_cells(path, entry.name):
            if row_index < len(rows) and column_index < len(rows[row_index]):
                rows[row_index][column_index] = UNCALCULATED
        for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
            for row in rows[top + 1 : bottom + 1]:  # only the first row holds the value
                row[left : left + 1] = rows[top][left : left + 1]
        if rows:
            label, sql_name = (f"{name} ({entry.name})", entry.name) if len(entries) > 1 else (name, stem)
            table = RawTable.from_rows(label, rows, known_headers)
            skip_reason = "" if entry.visible == SheetVisibleEnum.Visible else "the sheet is hidden"
            tables.append(replace(table, sql_name=sql_name, skip_reason=skip_reason))
    return tables


def _find_uncalculated_cells(path: Path, sheet_name: str) -> list[tuple[int, int]]:
    """Return the row and column indices of the formulas without a result in a sheet of an .xlsx file."""
    if not zipfile.is_zipfile(path):
        return []
    with zipfile.ZipFile(path) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            return []
        sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        sheet = next(sheet for sheet in sheets if sheet.get("name") == sheet_name)
        relations = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        relation_id = next(value for key, value in sheet.items() if key.endswith("}id"))
        target = next(entry.attrib["Target"] for entry in relations if entry.get("Id") == relation_id)
        content = archive.read(target[1:] if target.startswith("/") else f"xl/{target}")
    cells = re.findall(_UNCALCULATED_PATTERN, content) if b"<f" in content else []
    return [
        (int(row) - 1, sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters))) - 1)
        for letters, row in cells
    ]
