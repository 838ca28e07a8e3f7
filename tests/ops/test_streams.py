"""What a command prints, and what becomes of it when a standard stream is closed or full."""

import csv
import io
import os
import subprocess
import sys

import pytest

from tests.fixtures.commands import Cli
from tests.storage.workshop import publish
from tokenmill.storage import Registry

# The real start and end of the program, around a command that costs nothing to import.
PROGRAM = """
import sys
from tokenmill.cli import app, output, start, streams

def run(words):
    with open(words[0], "w") as file:
        output.say("line\\n" * 5000)
        output.warn("careful")
        print("more")
        file.write(f"finished {file.fileno() > 2}")
    try:
        streams.read_stdin()
    except streams.InputError:
        return 9
    return int(words[1])

app.run = run
start.main()
"""


@pytest.mark.parametrize(
    ("redirection", "returned", "status", "complains"),
    [("", 1, 1, False), ("2>&1", 0, 0, False), (">/dev/full", 0, 2, True), ("<&- >&- 2>&-", 0, 9, False)],
)
def test_a_command_runs_to_its_end_and_keeps_its_status(tmp_path, redirection, returned, status, complains):
    reader, writer = os.pipe()
    os.close(reader)
    command = ["sh", "-c", f'exec "$@" {redirection}', "sh", sys.executable, "-c", PROGRAM, tmp_path / "out"]
    done = subprocess.run([*command, str(returned)], input="", stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert (done.returncode, (tmp_path / "out").read_text()) == (status, "finished True")
    errors = done.stderr.replace("Warning: careful\n", "").splitlines()
    assert ["stdout could not be written (No space left" in line for line in errors] == [True] * complains


def test_csv_stays_text_in_a_spreadsheet_and_a_terminal(tmp_path):
    cells = {
        '=HYPERLINK("http://a")': '\'=HYPERLINK("http://a")',
        "+A1": "'+A1",
        "-1+A1": "'-1+A1",
        " \n@SUM(1)": "' \n@SUM(1)",
        "\t=1": "'\\t=1",
        "\x1b[2J\x9b\r": "\\x1b[2J\\x9b\\r",
        "-1.5e-3": "-1.5e-3",
        "a=b,\nc": "a=b,\nc",
    }
    sql = "SELECT -2 AS '=a', " + ", ".join(f"'{cell}' AS c" for cell in cells)
    header, row = csv.reader(io.StringIO(Cli(tmp_path).run("query", sql, "--csv").stdout, newline=""))
    assert (header[0], row) == ("'=a", ["-2", *cells.values()])


def test_no_look_up_prints_an_escape(tmp_path):
    escape, mill = "\x1b]0;title\x07\x9b\u202e", Cli(tmp_path)
    with Registry(tmp_path) as registry:
        publish(registry, "tokenizer/web", {f"a{escape}": "1"}, details={escape: escape})
    mill("alias", "tokenizer/web@1", "prod", "--why", escape)
    events = ("query", "SELECT * FROM events")
    for words in [("show", "web"), ("show", escape), ("ls", f"--{escape}"), events, (*events, "--csv")]:
        for form in ([], ["--json"]):
            outcome = mill.run(*words, *form)
            printed = outcome.stdout + outcome.stderr
            assert ("title" in printed, set(printed) & set("\x1b\x07\x9b\u202e")) == (True, set()), words
