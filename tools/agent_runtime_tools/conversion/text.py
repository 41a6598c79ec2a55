"""Bytes as text."""

import json

from agent_runtime_tools.conversion import ConversionError


def decode(data: bytes, encoding: str | None) -> str:
    """Reads the named encoding, or else UTF-8, UTF-16 or UTF-32. It guesses no further."""
    encoding = encoding or json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeError:
        raise ConversionError(
            f"it is not {encoding} text; if it is text, save it as UTF-8 or name its encoding"
        ) from None
    except (LookupError, ValueError):
        raise ConversionError(f"unknown encoding {encoding!r}") from None
    if "\x1b$" in text:
        raise ConversionError("it has escapes of ISO-2022; name its encoding, such as iso2022_jp")
    if "\0" in text:
        raise ConversionError("it is neither text nor a known kind of document")
    return text.removeprefix("\ufeff")
