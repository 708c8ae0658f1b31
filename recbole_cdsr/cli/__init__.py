"""The `recbole-cdsr` command. Nothing heavy is imported until a command runs, so that `--help` is instant."""

import io
import logging
import os
import sys
from collections.abc import Sequence

from recbole_cdsr.cli.arguments import parse
from recbole_cdsr.errors import ON_COMMAND_LINE, CDSRError


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    outer = ON_COMMAND_LINE.set(True)
    try:
        command, arguments = parse(sys.argv[1:] if argv is None else argv)
        from recbole_cdsr.cli import commands
        from recbole_cdsr.console import logging_to

        with logging_to(logging.StreamHandler()):
            getattr(commands, command)(**arguments)
    except BrokenPipeError:  # such as `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (CDSRError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted. A run, sweep or comparison resumes when given its folder as --run_dir.", file=sys.stderr)
        return 130
    finally:
        ON_COMMAND_LINE.reset(outer)
    return 0
