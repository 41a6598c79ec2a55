"""Small pieces of the messages that people and models read."""


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def one_line(text: str, max_chars: int) -> str:
    """Keeps a stranger's text from starting a line of its own."""
    line = " ".join(text.split())
    return line if len(line) <= max_chars else line[: max_chars - 1] + "…"
