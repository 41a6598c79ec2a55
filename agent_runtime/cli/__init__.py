"""The `agent-runtime` command."""

import gc
import keyword
import sys
import warnings
from collections.abc import Sequence
from importlib.metadata import version

import cyclopts

from agent_runtime.cli.help import show_help
from agent_runtime.cli.mistakes import explained, refuse_fractions
from agent_runtime.cli.signals import INTERRUPTED, sigterm_as_ctrl_c, watchdog
from agent_runtime.cli.terminal import discard, fill_closed_streams, say
from agent_runtime.cli.tracing import traced_if_asked
from agent_runtime.errors import AgentRuntimeError, ParameterWarning, StoreError, UsageError
from agent_runtime.support.masking import without_secrets

app = cyclopts.App(
    name="agent-runtime",
    help="Run tool-calling agents: one episode, or a hundred thousand.",
    help_format="plaintext",
    version=lambda: version("agent-runtime"),
    default_parameter=cyclopts.Parameter(negative=()),
)
COMMANDS = {
    "run": "Run one episode.",
    "chat": "Talk with an agent in the terminal.",
    "batch": "Run many episodes, storing every step. The same command again resumes.",
    "score": "Score a stored run, without calling the agent again.",
    "report": "Summarise a run's scores, with intervals, and what it used.",
    "compare": "Compare two runs on the tasks that they share.",
    "view": "Read runs in a browser.",
    "export": "Write runs as records, as training data or as tasks.",
    "import": "Read others' trajectories into a run.",
    "fork": "Sample stored episodes again from a given turn.",
    "serve": "Let any client speak to any model, and record the traffic.",
    "check": "Find out what a server supports.",
    "bench": "Measure how fast a server is.",
}
for _order, (_name, _summary) in enumerate(COMMANDS.items()):
    # Each module is imported only when its command is run.
    _module = f"{_name}_" if keyword.iskeyword(_name) else _name
    app.command(
        f"agent_runtime.cli.{_module}:{_module}", name=_name, help=_summary, sort_key=_order
    )


def main(arguments: Sequence[str] | None = None) -> None:
    """Without `arguments`, this is the process's own command, which also decides when it ends."""
    fill_closed_streams()
    gc.freeze()  # what is imported stays, so the collector need not look at it again
    warnings.simplefilter("always", ParameterWarning)  # each model already says each thing once
    warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}", "yellow")
    if arguments is not None:
        sys.exit(_status_of(arguments))
    watchdog.start()
    status = 1
    try:
        status = _status_of(sys.argv[1:])
    finally:
        watchdog.limit_the_exit(status)
    sys.exit(status)


def _status_of(arguments: Sequence[str]) -> int:
    words = list(arguments)
    try:
        with sigterm_as_ctrl_c():
            return _run(words)
    except BrokenPipeError:  # a reader of rows has had enough
        discard(sys.stdout)
        return 0
    except (cyclopts.CycloptsError, AgentRuntimeError, UnicodeError, OSError) as error:
        say(f"error: {without_secrets(explained(error, words))}", "red")
        return 2 if _is_mistake(error) else 1
    except KeyboardInterrupt:
        say("interrupted")
        return INTERRUPTED


def _run(words: list[str]) -> int:
    try:
        command, bound, _ = app.parse_args(words, print_error=False, exit_on_error=False)
        if command == app.help_print and words and words[0] in COMMANDS:
            show_help(app, words[0])
            return 0
        refuse_fractions(app, words)
        with traced_if_asked(bound.arguments.values()):
            return int(command(*bound.args, **bound.kwargs) or 0)
    except SystemExit as exit:
        if isinstance(exit.__context__, BrokenPipeError):  # rich, printing the help, exits with 1
            return 0
        raise


def _is_mistake(error: Exception) -> bool:
    names_a_file = isinstance(error, OSError) and error.filename is not None
    kinds = (cyclopts.CycloptsError, UsageError, StoreError, UnicodeError)
    return names_a_file or isinstance(error, kinds)
