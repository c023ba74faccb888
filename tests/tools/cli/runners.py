import json

from typer.testing import CliRunner

from lanewise._tools.cli import app


def runners(command):
    """Two functions that run `lanewise COMMAND`: one for its text, and one for its JSON."""

    def run(*arguments):
        result = CliRunner().invoke(app, [command, *arguments], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    return run, lambda *arguments: json.loads(run(*arguments, "--json"))
