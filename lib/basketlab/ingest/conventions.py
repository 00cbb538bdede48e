"""The words, patterns and vendors of conventions.toml."""

import re
import tomllib
import unicodedata
from functools import lru_cache
from itertools import product
from pathlib import Path

CONVENTIONS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
PATTERNS: dict[str, str] = CONVENTIONS["patterns"]


@lru_cache(maxsize=4096)
def normalize_word(text: str) -> str:
    """Return `text` without case, accents, punctuation, or a bracketed currency or time zone."""
    decomposed = unicodedata.normalize("NFKD", text.casefold())
    return re.sub(r"[(\[](\W|eur|usd|gbp|chf|utc)[)\]]|[\W_]", "", decomposed) or text.strip()


def expand_words(text: str) -> list[str]:
    """Return the normalized words of the word list `text`, in which a|b+x means ax and bx."""
    groups = (product(*(part.split("|") for part in term.split("+"))) for term in text.split())
    return [normalize_word("".join(parts)) for group in groups for parts in group]


def match_header(pattern_name: str, header: str) -> bool:
    """Return whether `header` contains the entry `pattern_name` of the table `header_patterns`."""
    return bool(re.search(CONVENTIONS["header_patterns"][pattern_name], header, re.IGNORECASE))


YES_WORDS, NO_WORDS = (frozenset(expand_words(CONVENTIONS["flags"][key])) for key in ("yes", "no"))
