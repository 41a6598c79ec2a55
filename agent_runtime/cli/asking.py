"""Asks the person at the terminal: for a message, and about a call that waits."""

import contextlib
import json
import sys
from types import ModuleType

import msgspec
import regex

from agent_runtime.cli.terminal import say
from agent_runtime.messages import Json, ToolCall, well_formed
from agent_runtime.tools.approvals import Approval

# All that a terminal would hide or act on, or show as if it were a space.
_UNSEEN = regex.compile(r"(?![ \n])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]")


class Keyboard:
    """Lines from stdin, which can be edited if it is a terminal."""

    def __init__(self) -> None:
        self.is_terminal = sys.stdin.isatty()
        self._editor = _line_editor() if self.is_terminal and sys.stdout.isatty() else None

    def read(self, prompt: str, draft: str = "") -> str:
        """Raises EOFError at the end of the input."""
        if self._editor:
            return well_formed(self._edit(self._editor, prompt, draft))
        if self.is_terminal:
            say(prompt, end="")
        if not (line := sys.stdin.buffer.readline()):
            raise EOFError
        return line.decode("utf-8-sig").rstrip("\r\n")

    def _edit(self, editor: ModuleType, prompt: str, draft: str) -> str:
        editor.set_startup_hook(lambda: editor.insert_text(draft))
        try:
            return input(prompt)
        except EOFError:
            say("")
            raise

    def forget_typed(self) -> None:
        """What was typed before a question was shown is no answer to it."""
        if self.is_terminal and sys.platform != "win32":
            import termios

            termios.tcflush(sys.stdin, termios.TCIFLUSH)


def _line_editor() -> ModuleType | None:
    with contextlib.suppress(ImportError):
        import readline

        readline.parse_and_bind("set enable-bracketed-paste on")  # pasted lines are one message
        return readline
    return None


def exactly(value: object, indent: int | None = None) -> str:
    """Whole, as JSON in which every character can be seen."""
    text = json.dumps(value, ensure_ascii=False, indent=indent)
    return _UNSEEN.sub(lambda found: json.dumps(found[0])[1:-1].replace("\x7f", r"\u007f"), text)


def ask_approval(call: ToolCall, keyboard: Keyboard) -> Approval:
    """Only a clear yes lets the call run, with the arguments that were shown last."""
    name = exactly(call.name)
    arguments = call.arguments or {}
    while True:
        say(f"\nThe agent wants to call {name} with:", "bold yellow")
        say(exactly(arguments, indent=2))
        keyboard.forget_typed()
        answer = keyboard.read(f"Run {name}? [y]es, [n]o, [e]dit: ").strip().lower()
        if answer in ("y", "yes"):
            return True if arguments is call.arguments else arguments
        if answer in ("e", "edit") and (edited := _edited(arguments, keyboard)) is not None:
            arguments = edited
        elif answer in ("n", "no"):
            return False
        elif not keyboard.is_terminal:  # a script's next line would be no answer to this
            say(f"The answer was not y or n, so {name} is refused.", "yellow")
            return False
        else:
            say("Nothing was run. Answer y, n or e.", "yellow")


def _edited(arguments: Json, keyboard: Keyboard) -> Json | None:
    try:
        return msgspec.json.decode(keyboard.read("Arguments: ", exactly(arguments)), type=Json)
    except (msgspec.DecodeError, RecursionError) as error:
        say(f"The arguments must be one JSON object: {error}", "red")
        return None


def ask_result(call: ToolCall, keyboard: Keyboard) -> str:
    """For a tool without a function."""
    say(f"\nThe agent asks you for the result of {exactly(call.name)} with:", "bold yellow")
    say(exactly(call.arguments, indent=2))
    keyboard.forget_typed()
    return keyboard.read("Result: ")


def ask_yes(question: str, keyboard: Keyboard) -> bool:
    """A script is never asked, since its next line was not written as an answer to this."""
    if not keyboard.is_terminal:
        return False
    keyboard.forget_typed()
    return keyboard.read(f"{question} [y]es, [n]o: ").strip().lower() in ("y", "yes")
