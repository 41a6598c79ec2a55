"""Patterns that find a known key in a text, however it was escaped or encoded."""

import base64
import functools
import re
from collections.abc import Iterator
from urllib.parse import unquote, unquote_plus

MAX_REMEMBERED = 2000  # an application may bring a new key with each request
SHORTEST_KEY = 6  # placeholders such as "none" would mask ordinary words

_LINE_BREAK = r"(?:(?:[\r\n]|\\{1,4}[rn]){1,2}[ \t]{0,40})?"  # perhaps escaped, or indented
_OTHER_SPELLINGS = {
    " ": r"\+",
    "\n": r"\\{1,4}n",
    "&": "&amp;",
    '"': "&quot;",
    "<": "&lt;",
    ">": "&gt;",
}


@functools.lru_cache(maxsize=2 * MAX_REMEMBERED)
def patterns_for(secret: str) -> list[tuple[str, str]]:
    """Patterns for the secret as it is or in lower case, as a URL's reader would decode it, in
    hexadecimal, in UTF-16 and inside base64.

    Each comes with a piece of plain text to look for first. Every match holds one of the pieces.
    """
    in_hex = secret.encode(errors="replace").hex()
    forms = dict.fromkeys([secret, secret.lower(), unquote(secret), unquote_plus(secret)])
    patterns = [
        (_longest_run(form), _however_escaped(form)) for form in forms if len(form) >= SHORTEST_KEY
    ]
    endings = dict.fromkeys([in_hex, in_hex.upper()], "")
    endings |= dict.fromkeys(_in_base64(secret), r"(?:[\w+/-]{0,3}={1,2})?")
    for form, ending in endings.items():
        # Encoders wrap their lines, and a line's end can split only one half of a short start.
        start = form[:16]
        halves = start[: len(start) // 2], start[len(start) // 2 :]
        pattern = _LINE_BREAK.join(map(_spellings, form)) + ending
        patterns += [(_longest_run(half), pattern) for half in halves]
    in_utf_16 = _however_escaped("\0".join(secret))
    return patterns + [(nul.join(_longest_run(secret)), in_utf_16) for nul in ("\0", r"\x00")]


def _longest_run(text: str) -> str:
    """Of letters and digits, which no escaping changes."""
    runs: list[str] = re.split("[^A-Za-z0-9]", text)
    return max(runs, key=len)


def _in_base64(secret: str) -> Iterator[str]:
    """The characters that the secret alone decides, for each of its three possible alignments."""
    data = secret.encode(errors="replace")
    for offset in range(3):
        first = -(-offset * 8 // 6)
        last = (offset + len(data)) * 8 // 6
        stretch = base64.b64encode(bytes(offset) + data).decode()[first:last]
        yield stretch
        if "+" in stretch or "/" in stretch:
            yield stretch.replace("+", "-").replace("/", "_")


def _however_escaped(text: str) -> str:
    return "".join(map(_spellings, text))


def _spellings(char: str) -> str:
    """A pattern for one character, as URLs, JSON, `repr` and HTML may write it."""
    if char.isascii() and char.isalnum():
        return char
    data = char.encode(errors="replace")
    spellings = [
        r"\\{0,7}" + re.escape(char),
        "".join(f"%(?:25)?{byte:02x}" for byte in data),
        "".join(rf"\\{{1,4}}x{byte:02x}" for byte in data),
        rf"\\{{1,4}}(?:u{ord(char):04x}|x{ord(char):02x})",
        f"&#(?:0*{ord(char)}|x0*{ord(char):x});",
    ]
    if char in _OTHER_SPELLINGS:
        spellings.append(_OTHER_SPELLINGS[char])
    return f"(?i:{'|'.join(spellings)})"
