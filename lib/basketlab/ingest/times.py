"""Parsing times. A text is split into date, clock and UTC offset; only the date can be ambiguous."""

import re
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from basketlab.data.arrays import Array
from basketlab.data.dates import SECONDS_PER_DAY, parse_day
from basketlab.errors import InputError
from basketlab.ingest.conventions import CONVENTIONS
from basketlab.ingest.options import ReadOptions

TIME_DTYPE = "datetime64[us]"
MIN_TIME, MAX_TIME = np.datetime64("1950"), np.datetime64("2200")
CLOCK_PATTERN = (
    r"(?P<hour>[01]?\d|2[0-3])[:.h](?P<minute>[0-5]\d)(?:[:.](?P<second>[0-5]\d(?:[.,]\d+)?))?"
    r"\s*(?:(?P<half>[AaPp])\.?\s?[Mm]\.?)?"
)
DATE_PATTERN = (
    r"\d{1,4}[-/.]\d\d?[-/.]\d{2,4}(\D.*)?|.*\b(\d\d?\W*[^\s\d]{3,9}|[a-z]{3,9}\W*\d\d?)\W+\d{4}\b.*"
)
DAY_NUMBER_PATTERN = r"^-?\d{1,5}(\.\d+)?$"
_ZONE_PATTERN = r"\s*(?P<zone>Z|[A-Z]{3,4})?\s*(?:(?P<sign>[+-])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?"
_TIME_PATTERN = (
    rf"^(?P<date>.{{5,}}?)(?:(?:,?\s+(?:at\s)?|[T_,]){CLOCK_PATTERN}{_ZONE_PATTERN}(?P<year> \d{{4}})?)?$"
)
_FILLER_PATTERN = (
    r"\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(\b(of|de)|(?<=\d)(st|nd|rd|th|er))\b|[\u0300-\u036f]"
)
_UNAMBIGUOUS_FORMATS = ["%Y %m %d", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y"]
_FORMATS_BY_ORDER = {
    "%d/%m/%Y": ["%d %m %Y", "%d %m %y"],
    "%m/%d/%Y": ["%m %d %Y", "%m %d %y"],
    "%y/%m/%d": ["%y %m %d"],
}
_EXCEL_EPOCH_DAYS = 25_569


def parse_times(values: pa.Array, options: ReadOptions, utc: bool) -> tuple[dict[str, Array], Array | None]:
    """Return `values` as times for each order of day, month and year, with NaT where it does not fit.

    The times are in UTC if `utc`, and otherwise local; the second result is then their offsets in seconds.
    """
    if values.type != pa.string():
        instants = values.to_numpy(zero_copy_only=False).astype(TIME_DTYPE)
        if utc or not getattr(values.type, "tz", None):
            return dict.fromkeys(_FORMATS_BY_ORDER, instants), None
        local_times = pc.local_timestamp(values).to_numpy(zero_copy_only=False).astype(TIME_DTYPE)
        offsets = (local_times - instants) / np.timedelta64(1, "s")
        return dict.fromkeys(_FORMATS_BY_ORDER, local_times), offsets
    if options.day_zero and not pc.match_substring_regex(values, DAY_NUMBER_PATTERN).false_count:
        days = values.cast(pa.float64()).to_numpy() + parse_day("day_zero", options.day_zero)
        return dict.fromkeys(_FORMATS_BY_ORDER, _convert_seconds(days * SECONDS_PER_DAY, TIME_DTYPE)), None
    if not options.date_format:
        time_zones = (None, "UTC") if utc else (None,)
        for iso_type in (pa.timestamp("us", zone) for zone in time_zones):
            with suppress(pa.ArrowInvalid):
                values[:100].cast(iso_type)  # a failing cast is slow, so test a few values first
                return parse_times(values.cast(iso_type), options, utc)
    parts = pc.extract_regex(pc.replace_substring_regex(values, r"\p{Zs}+", " "), _TIME_PATTERN)
    dates = pc.binary_join_element_wise(parts.field("date"), parts.field("year"), "").dictionary_encode()
    seconds, offsets = _parse_clock(parts, utc)
    clock = _convert_seconds(seconds - offsets if utc else seconds, "timedelta64[us]")
    codes = dates.indices.fill_null(0).to_numpy()
    days_by_order = _parse_dates(dates.dictionary.to_pandas(), options.date_format)
    results = {order: days[codes] + clock for order, days in days_by_order.items()}
    if options.date_format and "%z" not in (full_format := _convert_format(options.date_format)[0]).lower():
        exact = _apply_formats(values.to_pandas(), [full_format])
        results = {order: _coalesce(exact, result) for order, result in results.items()}
    return results, None if utc else offsets


def get_date_order(date_format: str) -> str | None:
    """Return the order of `date_format`, such as "%d/%m/%Y" for "DD.MM.YY"."""
    fields = "/".join(re.findall("%.", _convert_format(date_format)[1])).lower()
    return next((order for order in _FORMATS_BY_ORDER if order.lower() == fields), None)


def _parse_dates(texts: pd.Series, date_format: str | None) -> dict[str, Array]:
    tokens = _tokenize_dates(texts)
    unambiguous = _coalesce(_apply_formats(tokens, _UNAMBIGUOUS_FORMATS), _parse_numeric_times(texts))
    if date_format:
        fields = " ".join(re.findall("%.", _convert_format(date_format)[1].replace("%B", "%b")))
        formats = _FORMATS_BY_ORDER.get(get_date_order(date_format) or "", [fields])
        return {date_format: _coalesce(_apply_formats(tokens, formats), unambiguous)}
    if not np.isnat(unambiguous).any():
        return dict.fromkeys(_FORMATS_BY_ORDER, unambiguous)
    results = {}
    for order, formats in _FORMATS_BY_ORDER.items():
        results[order] = _coalesce(unambiguous, _apply_formats(tokens, formats))
    if not texts.str.fullmatch(r"\d\d?\D\d\d?\D\d\d?").all():
        return results
    # An order that takes the day for a two-digit year spreads a few weeks of sales over decades.
    spans = {order: np.ptp(days) for order, days in results.items() if not np.isnat(days).any()}
    max_span = min(spans.values(), default=np.timedelta64(0, "D")) + np.timedelta64(4 * 365, "D")
    return {order: days for order, days in results.items() if spans.get(order, max_span) <= max_span}


def _convert_format(date_format: str) -> tuple[str, str]:
    """Return `date_format`, which may be written as DD/MM/YYYY, for strptime, and its date part."""
    full_format = date_format.replace("%-", "%")
    if "%" not in full_format:
        full_format = re.split("[ t]h", full_format.lower())[0]
        for letters, code in (("y{4}", "%Y"), ("yy", "%y"), ("m{3,}", "%b"), ("mm?", "%m"), ("dd?", "%d")):
            full_format = re.sub(letters, code, full_format)
    if not (re.search("%[Yy]", full_format) and re.search("%[dj]", full_format)):
        raise InputError(f"`date_format` {date_format!r} needs a day, a month and a year, as in %d/%m/%Y.")
    return full_format, re.split("%[HIT]", full_format)[0]


def _tokenize_dates(texts: pd.Series) -> pd.Series:
    """Return `texts` as space-separated fields: "Sat, 3rd March 2001" becomes "3 mar 2001"."""
    tokens = texts.astype(object).str.lower()
    if tokens.str.contains("[a-z]").any():
        tokens = tokens.str.normalize("NFKD").str.replace(_FILLER_PATTERN, "", regex=True)
        for month, prefixes in CONVENTIONS["months"].items():
            tokens = tokens.str.replace(f"(?<![a-z])({'|'.join(prefixes.split())})", month, regex=True)
        tokens = tokens.str.replace(r"([a-z]{3})[a-z]*", r" \1 ", regex=True)
    tokens = tokens.str.replace(r"^((?:19|20)\d\d)(\d\d)(\d\d)$", r"\1 \2 \3", regex=True)
    return tokens.str.replace(r"[^a-z0-9]+", " ", regex=True).str.strip()


def _apply_formats(texts: pd.Series, formats: list[str]) -> Array:
    """Return each of `texts` parsed with the first of `formats` that fits it, or NaT."""
    results = np.full(len(texts), "NaT", TIME_DTYPE)
    for date_format in formats:
        if (is_pending := np.isnat(results) & texts.notna().to_numpy()).any():
            try:
                parsed = pd.to_datetime(texts[is_pending], format=date_format, errors="coerce")
            except (ValueError, re.error) as error:
                raise InputError(f"Cannot use `date_format`: {error}. Write it like %d/%m/%Y.") from error
            results[is_pending] = parsed.to_numpy(TIME_DTYPE)
    return results


def _parse_numeric_times(texts: pd.Series) -> Array:
    """Parse Excel's serial days, Unix times from seconds to nanoseconds, and 20240131235959."""
    compact = texts.where(texts.str.fullmatch(r"(19|20)\d{6}T?\d{6}")).str.replace("T", "")
    number = texts.where(texts.str.fullmatch(r"\d+([.,]\d+)?")).str.replace(",", ".").astype(float).to_numpy()
    is_excel = (number > _EXCEL_EPOCH_DAYS) & (number < 80_000)
    seconds = np.where(is_excel, np.round((number - _EXCEL_EPOCH_DAYS) * SECONDS_PER_DAY, 3), np.nan)
    for unit in (1, 1e3, 1e6, 1e9):
        seconds = np.where((number > 3e8 * unit) & (number < 5e9 * unit), number / unit, seconds)
    return _coalesce(_apply_formats(compact, ["%Y%m%d%H%M%S"]), _convert_seconds(seconds, TIME_DTYPE))


def _parse_clock(parts: pa.StructArray, utc: bool) -> tuple[Array, Array]:
    """Return the seconds since midnight and the UTC offset of `parts`, the groups of _TIME_PATTERN."""

    def parse_field(name: str) -> Array:
        digits = pc.replace_substring(pc.utf8_lpad(parts.field(name), 1, "0"), ",", ".")
        return digits.cast(pa.float64()).to_numpy()

    def match_field(name: str, *texts: str) -> Array:
        return pc.is_in(parts.field(name), pa.array(texts)).to_numpy(zero_copy_only=False)

    hour = parse_field("hour")
    hour = np.where(match_field("half", ""), hour, hour % 12 + 12 * match_field("half", "P", "p"))
    seconds = hour * 3600 + parse_field("minute") * 60 + parse_field("second")
    offset_minutes = parse_field("hours") * 60 + parse_field("minutes")
    if utc:  # an abbreviation is ambiguous: IST names three zones
        seconds[~match_field("zone", "", "Z", "UTC", "GMT") & match_field("sign", "")] = np.nan
    return seconds, offset_minutes * np.where(match_field("sign", "-"), -60, 60)


def _convert_seconds(seconds: Array, dtype: str) -> Array:
    return np.round(seconds * 1e6).astype(dtype)


def _coalesce(times: Array, defaults: Array) -> Array:
    return np.where(np.isnat(times), defaults, times)
