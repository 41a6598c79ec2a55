"""The `agent-runtime` command."""

import gc
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from importlib.metadata import version

import cyclopts

from agent_runtime.cli.batch import batch
from agent_runtime.cli.bench import bench
from agent_runtime.cli.check import check
from agent_runtime.cli.export import export
from agent_runtime.cli.run import run
from agent_runtime.cli.terminal import say
from agent_runtime.errors import AgentRuntimeError, ParameterWarning, UsageError

app = cyclopts.App(
    name="agent-runtime",
    help="Run tool-calling agents: one episode, or a hundred thousand.",
    help_format="plaintext",
    version=lambda: version("agent-runtime"),
    default_parameter=cyclopts.Parameter(negative=()),
)
_COMMANDS: list[Callable[..., int | None]] = [run, batch, export, check, bench]
for _order, _command in enumerate(_COMMANDS):
    app.command(_command, sort_key=_order)


def main(arguments: Sequence[str] | None = None) -> None:
    gc.freeze()  # what is imported stays, so neither a long batch nor the exit need look at it again
    warnings.simplefilter("always", ParameterWarning)  # each model already says each thing once
    warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}", "yellow")
    sys.exit(_status_of(arguments))


def _status_of(arguments: Sequence[str] | None) -> int:
    try:
        command, bound, _ = app.parse_args(arguments, print_error=False, exit_on_error=False)
        status = command(*bound.args, **bound.kwargs)
        sys.stdout.flush()
        return int(status or 0)
    except (cyclopts.CycloptsError, UsageError) as error:
        say(f"error: {error}", "red")
        return 2
    except UnicodeError as error:
        say(f"error: an argument or the input is not UTF-8 text: {error}", "red")
        return 2
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except OSError as error:
        say(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}", "red")
        return 2 if error.filename else 1
    except AgentRuntimeError as error:
        say(f"error: {error}", "red")
        return 1
    except KeyboardInterrupt:
        say("interrupted")
        return 130
