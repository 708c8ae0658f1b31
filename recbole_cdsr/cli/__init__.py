"""The `recbole-cdsr` command. Nothing heavy is imported until a command runs, so that `--help` is instant."""

import io
import logging
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout

import click

from recbole_cdsr.cli.commands import program
from recbole_cdsr.console import PrintableStream, logging_to
from recbole_cdsr.errors import ON_COMMAND_LINE, CDSRError, printable
from recbole_cdsr.training.failures import exhaustion


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    outer = ON_COMMAND_LINE.set(True)
    try:
        words = list(sys.argv[1:] if argv is None else argv) or ["--help"]
        with (
            logging_to(logging.StreamHandler()),
            redirect_stdout(PrintableStream(sys.stdout)),
            program.make_context(program.name, words) as context,
        ):
            program.invoke(context)
        sys.stdout.flush()
    except click.exceptions.Exit as request:  # after --help or --version
        return request.exit_code
    except click.UsageError as error:
        print(printable(f"error: {error.format_message()} See --help."), file=sys.stderr)
        return error.exit_code
    except BrokenPipeError:  # such as `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        if not (cause := exhaustion(error)) and not isinstance(error, CDSRError | OSError):
            raise
        print(printable(f"error: {cause or error}"), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(
            "Interrupted. A run, sweep, comparison or backtest resumes with its folder as --run_dir.",
            file=sys.stderr,
        )
        return 130
    finally:
        ON_COMMAND_LINE.reset(outer)
    return 0
