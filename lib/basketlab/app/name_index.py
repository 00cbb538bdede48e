"""Substring search in product names, with an n-gram signature for each name.

SQLite's FTS5 trigram index would need a full scan for search terms of one or two characters.
"""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

import numpy as np
from anyascii import anyascii
from numba import njit

from basketlab.data.arrays import Array
from basketlab.kernels.threads import jit

_ACCENTS = re.compile("[\u0300-\u036f'’]")
_LATIN_GREEK_CYRILLIC = re.compile("[\u00c0-\u052f\u1e00-\u1fff]+")  # other scripts are not transliterated
_PUNCTUATION = re.compile(r"[^\w\n\t]+")
_DECIMAL_MARK = re.compile(r"[.,](?<=\d.)(?=\d)")
_NUMBER_BEFORE_UNIT = re.compile(r"[0-9](?=[a-z])")
_SPACE = ord(" ")
_SIGNATURE_BLOCKS = 4  # the number of 64-bit blocks in a signature


def normalize_text(text: str) -> str:
    """Return `text` as lower-case ASCII words where possible, keeping tabs and newlines.

    "Œufs 1,5L" becomes "oeufs 1_5 l".
    """
    text = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
    text = _LATIN_GREEK_CYRILLIC.sub(lambda match: _transliterate_letters(match[0]), text)
    text = _NUMBER_BEFORE_UNIT.sub(lambda match: match[0] + " ", _DECIMAL_MARK.sub("_", text))
    return _PUNCTUATION.sub(" ", text)


@lru_cache(10_000)
def _transliterate_letters(letters: str) -> str:
    return anyascii(letters).lower().replace("'", "")


class NameIndex:
    """An index of `names`: (name, brand) pairs without tabs or newlines. Ties rank in input order.

    The pairs are stored as one text, a line each: `\\n name \\t brand \\n`. A pattern with a leading
    space matches at the start of a word and may span words, so "cornflakes" matches "corn flakes". Each line
    has a 256-bit Bloom filter of its unigrams, bigrams and trigrams, so that a search skips most lines.
    """

    def __init__(self, names: Iterable[tuple[str, str]]) -> None:
        lines = normalize_text("\n" + "".join(f" {name} \t {brand} \n" for name, brand in names))
        self._text = np.frombuffer(lines.encode(), np.uint8)
        self._line_ends = np.flatnonzero(self._text == ord("\n"))
        self._signatures = _build_signatures(self._text, self._line_ends)

    def search(self, query: str, n: int) -> list[int]:
        """Return up to `n` indices that match `query`: full names, whole words, prefixes, then substrings."""
        words = normalize_text(query).split()
        if not words:
            return []
        substring_matches = self._match_patterns(words, n)
        prefix_matches = self._match_patterns([f" {word}" for word in _join_units(words)], n)
        exact_matches = []
        if prefix_matches:
            exact_matches = self.match_full_name(query, n) + self.match_whole_words(query, n)
        return list(dict.fromkeys(exact_matches + prefix_matches + substring_matches))[:n]

    def match_full_name(self, query: str, n: int) -> list[int]:
        """Return the first `n` indices whose name equals `query` after normalization, ignoring spaces."""
        letters = "".join(normalize_text(query).split())
        return self._match_patterns([f"\n {letters} \t"] if letters else [], n)

    def match_whole_words(self, query: str, n: int) -> list[int]:
        """Return the first `n` indices that contain every word of `query` as a whole word."""
        return self._match_patterns([f" {word} " for word in _join_units(normalize_text(query).split())], n)

    def _match_patterns(self, patterns: list[str], n: int) -> list[int]:
        """Return the first `n` lines that contain all `patterns`."""
        if not patterns:
            return []
        encoded_patterns = [pattern.encode() for pattern in dict.fromkeys(patterns)]
        pattern_bytes = np.frombuffer(b"".join(encoded_patterns), np.uint8)
        offsets = np.cumsum([0, *map(len, encoded_patterns)])
        return _scan_lines(self._text, self._line_ends, self._signatures, pattern_bytes, offsets, n).tolist()


def _join_units(words: list[str]) -> list[str]:
    """Join each number with a unit of up to two letters, so that "1 l" does not match "2 l, pack of 1"."""
    return re.sub(r"(?<=\d) (?=[a-z]{1,2}\b)", "", " ".join(words)).split()


@njit(inline="always")
def _set_ngram_bit(signature: Array, ngram: np.int64) -> None:
    bit = 64 + (ngram * 2_654_435_761 >> 24) % (64 * (_SIGNATURE_BLOCKS - 1))
    signature[bit >> 6] |= 1 << (bit & 63)


@njit(inline="always")
def _is_word_end(text: Array, index: int) -> bool:
    return index + 1 < len(text) and text[index + 1] == _SPACE


@jit
def _add_ngrams(signature: Array, text: Array) -> None:
    """Add `text` to `signature`: bytes in the first 64 bits, then hashed 2- and 3-grams that skip spaces."""
    for start in range(len(text)):
        ngram = np.int64(text[start])
        signature[0] |= 1 << ngram % 64
        if _is_word_end(text, start):
            _set_ngram_bit(signature, ngram << 8 | _SPACE)
        ngram_length = 1
        index = start + 1
        while ngram_length < 3 and index < len(text):
            if text[index] != _SPACE:
                ngram = ngram << 8 | text[index]
                _set_ngram_bit(signature, ngram)
                if text[start] == _SPACE and _is_word_end(text, index):  # a word of one or two bytes
                    _set_ngram_bit(signature, ngram << 8 | _SPACE)
                ngram_length += 1
            index += 1


@jit
def _build_signatures(text: Array, line_ends: Array) -> Array:
    signatures = np.zeros((len(line_ends) - 1, _SIGNATURE_BLOCKS), np.int64)
    for line in range(len(signatures)):
        _add_ngrams(signatures[line], text[line_ends[line] : line_ends[line + 1] + 1])
    return signatures


@njit(inline="always")
def _contains_pattern(
    text: Array, start: int, stop: int, patterns: Array, pattern_start: int, pattern_stop: int
) -> bool:
    """Return whether `text[start:stop]` contains `patterns[pattern_start:pattern_stop]`."""
    skips_spaces = patterns[pattern_start] <= _SPACE
    for match_start in range(start, stop - (pattern_stop - pattern_start) + 1):
        if text[match_start] != patterns[pattern_start]:
            continue
        text_index = match_start + 1
        pattern_index = pattern_start + 1
        while pattern_index < pattern_stop and text_index < stop:
            if text[text_index] == patterns[pattern_index]:
                pattern_index += 1
            elif not (skips_spaces and text[text_index] == _SPACE):
                break
            text_index += 1
        if pattern_index == pattern_stop:
            return True
    return False


@jit
def _scan_lines(
    text: Array, line_ends: Array, signatures: Array, patterns: Array, offsets: Array, n: int
) -> Array:
    query_signature = np.zeros(_SIGNATURE_BLOCKS, np.int64)
    for pattern in range(len(offsets) - 1):
        _add_ngrams(query_signature, patterns[offsets[pattern] : offsets[pattern + 1]])
    matches = np.empty(n, np.int64)
    match_count = 0
    for line in range(len(signatures)):
        missing_bits = 0
        for block in range(_SIGNATURE_BLOCKS):
            missing_bits |= query_signature[block] & ~signatures[line, block]
        if missing_bits:
            continue
        start = line_ends[line]
        stop = line_ends[line + 1] + 1
        for pattern in range(len(offsets) - 1):
            if not _contains_pattern(text, start, stop, patterns, offsets[pattern], offsets[pattern + 1]):
                break
        else:
            matches[match_count] = line
            match_count += 1
            if match_count == n:
                break
    return matches[:match_count]
