"""The exception for invalid input, checks that raise it, and the parts of its messages."""

import csv
import io
import json
import re
import shlex
from collections.abc import Collection, Iterable, Mapping


class InputError(ValueError):
    """Invalid input. The message names the file, row or parameter, and the remedy.

    A parameter's name is in backticks; the command line replaces it with the matching flag.
    """


def require(condition: object, message: str) -> None:
    """Raise InputError with `message` unless `condition` is true."""
    if not condition:
        raise InputError(message)


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Raise InputError unless `value`, described as `name`, is one of `choices`."""
    require(value in choices, f"Unknown {name} {value!r}. Choose from: {', '.join(choices)}.")


def format_count(count: int, noun: str) -> str:
    """Return `count` with `noun`, in the plural unless `count` is 1."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_list(texts: Iterable[str], max_count: int = 30) -> str:
    """Return the first `max_count` non-empty `texts`, quoted and truncated."""
    quoted = [repr(text[:40]) for text in texts if text]
    return ", ".join(quoted[:max_count] + ["..."] * (len(quoted) > max_count))


def format_option(name: str, value: str | list[str]) -> str:
    """Return the Python argument `name`=`value` for a message. `format_flags` converts it for a shell."""
    return f"`{name}={json.dumps(value, ensure_ascii=False)}`"


def format_flags(message: str, flags: Mapping[str, str] | None = None) -> str:
    """Return `message` with its parameters and options as `flags`, by default --day-zero for `day_zero`."""

    def format_flag(match: re.Match[str]) -> str:
        flag = f"--{match[1].replace('_', '-')}" if flags is None else flags.get(match[1])
        if flag is None or match[2] is None:
            return flag or match[0]
        if isinstance(value := json.loads(match[2]), list):
            csv.writer(line := io.StringIO(), lineterminator="").writerow(value)
            value = line.getvalue()
        return f"{flag}{'=' if value.startswith('-') else ' '}{shlex.quote(value)}"

    text = r'"(?:[^"\\\n]|\\["\\nrtbfu])*"'
    return re.sub(rf"`(\w+)(?:=({text}|\[{text}(?:, {text})*\]))?`", format_flag, message)
