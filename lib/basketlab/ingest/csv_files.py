"""CSV and TSV files, parsed by Arrow and checked against the file's line count."""

import codecs
import re
import shutil
from collections import defaultdict
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import batched, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from charset_normalizer import from_path
from pyarrow import csv

from basketlab import progress
from basketlab.errors import InputError, require
from basketlab.ingest.raw_table import SAMPLE_ROWS, ColumnKinds, RawTable, find_header

SEPARATORS = ",;\t|"
ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # in order of precedence
MAX_DETECTION_BYTES = 1 << 30  # detection loads the whole file, so a larger one defaults to UTF-8
MAX_LINE_BYTES = 1 << 20
BLOCK_BYTES = 16 << 20
NOT_TEXT_MESSAGE = (
    "{} is not a table in a known format or encoding. Give `encoding`, or save it as UTF-8 CSV."
)
_STRAY_QUOTE_MESSAGE = "{}, row {}: a quote is not closed. Correct the row."


def convert_to_utf8(name: str, path: Path, encoding: str | None, copy_path: Path) -> Path:
    """Return `path` if its text is UTF-8, and otherwise write a UTF-8 copy to `copy_path`."""
    if not encoding and path.stat().st_size <= MAX_DETECTION_BYTES:
        matches = from_path(path, steps=1, cp_isolation=ENCODINGS, threshold=np.inf)
        require(matches, NOT_TEXT_MESSAGE.format(name))
        encoding = min((match.encoding for match in matches), key=ENCODINGS.index)
        if encoding == "cp1252":
            progress.log_message(f"{name} is read as Windows-1252. If names look wrong, give `encoding`.")
    if encoding in (None, "", "utf_8"):
        return path
    try:
        with path.open(encoding=encoding) as source, copy_path.open("w", encoding="utf-8") as copy:
            shutil.copyfileobj(source, copy)
    except LookupError:
        raise InputError(f"Unknown `encoding` {encoding!r}. Try utf-8, cp1250 or shift_jis.") from None
    return copy_path


def open_csv(name: str, path: Path, known_headers: Collection[str]) -> RawTable:
    """Return the UTF-8 file at `path` as a table, with the separator that gives the best header."""
    with path.open(encoding="utf-8-sig") as file:
        lines = list(islice(iter(lambda: file.readline(MAX_LINE_BYTES), ""), SAMPLE_ROWS))
    text = "".join(lines)
    require("\0" not in text, NOT_TEXT_MESSAGE.format(f"{name}, which has a NUL byte,"))
    max_length = max(map(len, lines), default=0)
    require(max_length < MAX_LINE_BYTES, f"{name} has a line of over 1 MB. Give a table.")
    separators = " " if re.fullmatch(r"[\d \n.-]+", text) else [mark for mark in SEPARATORS if mark in text]
    # In `a, "b"`, Arrow would treat the quotes as text.
    patterns = {mark: rf'(?m)(?:^|(?<=[{mark}])) *("(?:[^"]|"")*")' for mark in separators or ","}
    samples = {mark: re.sub(pattern, r"\1", text) for mark, pattern in patterns.items()}
    is_quoted = "\t" not in text or not re.search(r'(?m)(^|\t)"[^"\t\n]*" *[^"\s,;|]', text)
    heads = {}
    for mark, sample in samples.items():
        width = 1 + "".join(lines[-1:]).count(mark)
        heads[mark] = _CsvFile(name, pa.py_buffer(sample.encode()), mark, is_quoted).parse_rows(width)
    separator = max(heads, key=lambda mark: find_header(heads[mark], known_headers)[1])
    source = path
    if samples[separator] != text:
        source = pa.py_buffer(re.sub(patterns[separator].encode(), rb"\1", path.read_bytes()))
    csv_file, head = _CsvFile(name, source, separator, is_quoted), heads[separator]
    table = RawTable(name, head, find_header(head, known_headers)[0], csv_file.read_batches)
    return replace(table, has_decimal_point=separator == ",", read_ragged_rows=csv_file.read_ragged_rows)


@dataclass(frozen=True)
class _CsvFile:
    name: str
    source: Path | pa.Buffer
    separator: str
    is_quoted: bool

    def read_batches(self, table: RawTable, kinds: ColumnKinds) -> list[list[pa.Array]]:
        """Return the columns `kinds` below the header of `table`. Short rows are padded with blanks."""
        width, names = len(table.header), list(map(str, kinds))
        groups = self._parse_groups(width, names)
        if row_number := self._find_stray_quote(sum(len(numbers) for numbers, _ in groups), width):
            # Many TSV files, such as those of Open Food Facts, have no quoting: a quote in them is text.
            if self.separator != "\t" or not self.is_quoted:
                raise InputError(_STRAY_QUOTE_MESSAGE.format(self.name, row_number))
            return replace(self, is_quoted=False).read_batches(table, kinds)
        regular = groups[0][1]
        if all(numbers[-1] <= table.header_index for numbers, _ in groups[1:]):  # only a title is irregular
            body = regular[int(np.searchsorted(groups[0][0], table.header_index + 1)) :]
            return [batch.columns for batch in body.to_batches()]
        parts = [regular]
        for numbers, group in groups[1:]:
            for column in group.columns[width:]:
                is_filled = pc.not_equal(pc.utf8_trim_whitespace(column.cast(pa.string())), "").to_numpy()
                if len(overlong := numbers[is_filled & (numbers > table.header_index)]):
                    raise InputError(
                        f"{self.name}, row {overlong[0] + 1} has {group.num_columns} cells but the header "
                        f"has {width}. Put quotes around any value that contains {self.separator!r}."
                    )
            parts.append(group.select([name for name in names if name in group.column_names]))
        order = np.argsort(np.concatenate([numbers for numbers, _ in groups]))[table.header_index + 1 :]
        body = pa.concat_tables(parts, promote_options="default").select(names).take(order)
        return [batch.columns for batch in body.to_batches()]

    def read_ragged_rows(self) -> list[list[str]]:
        """Return all rows, each with its own length."""
        rows = self.parse_rows()
        if len(rows) < self.line_count:
            row_number = next(n for n, row in enumerate(rows, 1) if re.search("[\r\n]", "".join(row)))
            raise InputError(_STRAY_QUOTE_MESSAGE.format(self.name, row_number))
        return rows

    def parse_rows(self, width: int = 1) -> list[list[str]]:
        """Return all rows, without checking their quotes. It is fastest if most have `width` cells."""
        rows: dict[int, Sequence[str]] = {}
        for numbers, group in self._parse_groups(width):
            cells = zip(*(column.cast(pa.string()).to_pylist() for column in group.columns), strict=True)
            rows.update(zip(numbers.tolist(), cells, strict=True))
        return [list(rows[number]) for number in sorted(rows)] or [[]]

    @cached_property
    def line_count(self) -> int:
        """The number of lines, which end in LF, CR LF or CR."""
        count, last_byte = np.intp(0), b"\n"
        with pa.input_stream(self.source, compression=None) as file:
            while block := file.read(MAX_LINE_BYTES):
                data = np.frombuffer(block, np.uint8)
                count += np.count_nonzero(data == 10) - (last_byte + block[:1] == b"\r\n")
                if b"\r" in block:
                    count += np.count_nonzero((data[:-1] == 13) & (data[1:] != 10)) + (block[-1:] == b"\r")
                last_byte = block[-1:]
        return int(count + (last_byte not in b"\r\n"))

    def _find_stray_quote(self, row_count: int, width: int) -> int | None:
        """Return the number of the first row in which a quote absorbs later cells, if there is one.

        Raise InputError unless `row_count` and the line breaks inside quotes account for every line.
        """
        with pa.input_stream(self.source, compression=None) as file:
            file.seek(max(0, file.size() - 4096))
            is_last_line_closed = re.split(rb"[\r\n]", file.read().strip())[-1].count(b'"') % 2 == 0
            if row_count == self.line_count and (is_last_line_closed or not self.is_quoted):
                return None
            file.seek(0)
            data = file.read().removeprefix(codecs.BOM_UTF8)
        mark = re.escape(self.separator).encode()
        # Skips unquoted text and quoted fields of one line, then captures a field and its closing quote.
        pattern = rb'(?:[^"]++|(?<=[^\r\n%b])"|"(?:[^"\r\n]++|"")*+")*+("(?:[^"]++|"")*+("?))?' % mark
        inner_break_count = 0
        for match in filter(lambda match: match[1], re.finditer(pattern, data)):
            start, end = match.span(1)
            prefix = re.split(rb"[\r\n]", data[max(0, start - 4096) : start])[-1]
            suffix = re.split(rb"[\r\n]", data[end : end + 4096])[0]
            lines = (prefix + match[1] + suffix).splitlines()
            is_closed = match[2] and re.match(rb" *(%b|$)" % mark, suffix)
            if not is_closed or self._are_rows(lines, width):
                return len(data[: start + 1].splitlines()) - inner_break_count
            inner_break_count += len(lines) - 1
        expected = self.line_count - inner_break_count
        require(row_count == expected, f"{self.name} has {expected:,} rows, but {row_count:,} were parsed.")
        return None

    def _are_rows(self, lines: list[bytes], width: int) -> bool:
        """Return whether the `lines` of a quoted field are rows of `width` cells with aligned numbers."""
        rows = [line.split(self.separator.encode()) for line in lines]
        numeric = [{i for i, cell in enumerate(row) if re.fullmatch(rb"[\W\d]+", cell)} for row in rows[:2]]
        is_aligned = self.separator == "\t" or not numeric[0] or bool(numeric[0] & numeric[1])
        return min(map(len, rows)) >= width > 1 and is_aligned

    def _parse_groups(self, width: int, names: list[str] | None = None) -> list[tuple[np.ndarray, pa.Table]]:
        """Return row indices and cells by cell count. The first group has `width`, and only `names`."""
        irregular: dict[int, dict[int, str]] = defaultdict(dict)  # cell count -> row index -> text

        def collect_row(row: csv.InvalidRow) -> str:
            irregular[row.actual_columns][row.number - 1] = row.text
            return "skip"

        all_names = list(map(str, range(width)))
        # Arrow knows a row's number only in a serial read.
        read_options = csv.ReadOptions(column_names=all_names, block_size=BLOCK_BYTES, use_threads=False)
        parse_options = csv.ParseOptions(delimiter=self.separator, quote_char=self.is_quoted and '"')
        parse_options.newlines_in_values = True
        parse_options.ignore_empty_lines = False
        parse_options.invalid_row_handler = collect_row
        names = names or all_names
        conversion = csv.ConvertOptions(column_types=dict.fromkeys(names, "string"), include_columns=names)
        with pa.input_stream(self.source, compression=None) as file, ThreadPoolExecutor(2) as pool:
            reader = csv.open_csv(file, read_options, parse_options, conversion) if self.line_count else []
            columns = (column for batch in reader for column in batch.columns)
            encoded = pool.map(pc.dictionary_encode, columns, buffersize=2 * len(names))  # while parsing
            batches = [pa.record_batch(list(b), names) for b in batched(encoded, len(names), strict=True)]
        schema = pa.schema(dict.fromkeys(names, pa.dictionary(pa.int32(), pa.string())))
        regular = pa.Table.from_batches(batches, schema)
        irregular_indices = [index for texts in irregular.values() for index in texts]
        groups = [(np.delete(np.arange(len(regular) + len(irregular_indices)), irregular_indices), regular)]
        for count, texts in irregular.items():
            part = replace(self, source=pa.py_buffer("\n".join(texts.values()).encode()))
            groups.append((np.array(list(texts)), part._parse_groups(count)[0][1]))
        return groups
