"""Parsing of EAN-13, EAN-8, UPC-A and UPC-E. All but UPC-E are GTINs that differ only in zero padding."""

import re
import unicodedata

_BARCODE_LENGTHS = (8, 11, 12, 13, 14)  # a UPC-A without its leading zero has 11 digits


def parse_digits(text: str) -> str | None:
    """Return `text` without spaces and hyphens if that leaves 6 to 14 digits, and otherwise None."""
    digits = re.sub(r"[\s-]", "", unicodedata.normalize("NFKC", text))
    return digits if digits.isascii() and digits.isdigit() and 6 <= len(digits) <= 14 else None


def parse_barcode(text: str) -> str | None:
    """Return the digits of `text` if they have a barcode's length, and otherwise None."""
    digits = parse_digits(text)
    return digits if digits and len(digits) in _BARCODE_LENGTHS else None


def has_valid_check_digit(digits: str) -> bool:
    """Return whether the sum of `digits`, weighted 1, 3, 1, 3... from the right, is a multiple of 10."""
    return sum(int(digit) * (1, 3)[index % 2] for index, digit in enumerate(reversed(digits))) % 10 == 0


def normalize_barcode(code: str) -> str:
    """Return `code` without separators and leading zeros, so that a UPC-A equals its EAN-13."""
    return code.replace(" ", "").replace("-", "").lstrip("0")


def expand_upc_e(code: str) -> str | None:
    """Return the UPC-A for the UPC-E `code`, or None if `code` is invalid.

    A UPC-E is 0 or 1, six digits and a check digit. The sixth digit encodes where zeros were suppressed.
    """
    match = re.fullmatch(r"([01])([0-9]{5})([0-9])([0-9])", normalize_barcode(code).zfill(8))
    if not match:
        return None
    number_system, body, mode, check_digit = match.groups()
    if mode in "012":
        expanded_body = body[:2] + mode + "0000" + body[2:]
    elif mode in "34":
        expanded_body = body[: int(mode)] + "00000" + body[int(mode) :]
    else:
        expanded_body = body + "0000" + mode
    upc_a = number_system + expanded_body + check_digit
    return upc_a if has_valid_check_digit(upc_a) else None


def list_barcode_candidates(digits: str) -> list[str]:
    """Return the valid, normalized barcodes that `digits` can denote. Eight digits are EAN-8 or UPC-E."""
    candidates: list[str | None] = [digits] if has_valid_check_digit(digits) else []
    if len(digits) <= 8:
        candidates.append(expand_upc_e(digits))
    if len(digits) == 6:  # six digits are a UPC-E without its number system and check digit
        candidates += [expand_upc_e(f"0{digits}{check_digit}") for check_digit in range(10)]
    return [normalize_barcode(code) for code in candidates if code]
