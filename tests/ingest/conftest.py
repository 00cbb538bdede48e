import re
import shlex

import pytest

import basketlab as bl

# A flag and its shell word, as a message prints them.
FLAG_PATTERN = r"""--[a-z-]+[ =](?:'[^']*'|"[^"]*"|[^\s'"])+"""


@pytest.fixture
def parse_advice():
    """A function that returns the arguments of each option in a message, split as a shell would."""
    return lambda message: [shlex.split(option) for option in re.findall(FLAG_PATTERN, message)]


@pytest.fixture
def run_with_advice(run_cli, parse_advice):
    """A function that runs a command, again with the first option of any question, and returns that."""

    def run_command(*arguments):
        exit_code, _, stderr = run_cli(*arguments)
        if exit_code == 0:
            return None
        question = stderr.splitlines()[-1]
        assert exit_code == 2 and parse_advice(question), stderr
        exit_code, _, stderr = run_cli(*arguments, *parse_advice(question)[0])
        assert exit_code == 0, stderr
        return question

    return run_command


@pytest.fixture
def read_csv_text(tmp_path):
    """A function that writes each of `contents` to a CSV file, with "; " as line end, and reads them all."""

    def write_and_read_files(*contents, **options):
        paths = [tmp_path / f"{name}.csv" for name, _ in zip("abc", contents, strict=False)]
        for path, content in zip(paths, contents, strict=True):
            path.write_text(content.replace("; ", "\n"), encoding="utf-8")
        return bl.read(paths, **options)

    return write_and_read_files
