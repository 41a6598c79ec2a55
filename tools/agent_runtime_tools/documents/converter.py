"""The child process that converts documents. A request is a JSON line and the file's bytes; a reply is a JSON line."""

import io
import json
import signal
import sys
import zipfile

MAX_UNPACKED_BYTES = 256 * 2**20
MAX_TEXT_CHARS = 20_000_000


class Refused(Exception):
    pass


def _workbook_text(file: io.BytesIO) -> str:
    """markitdown rounds numbers, turns 007 into 7 and NA into NaN, so sheets go to CSV with their cells as stored."""
    import pandas

    sheets = pandas.read_excel(file, sheet_name=None, header=None, dtype=object, na_filter=False)
    return "\n".join(
        f"## {name}\n" + sheet.to_csv(header=False, index=False, lineterminator="\n") for name, sheet in sheets.items()
    )


def _text(data: bytes, suffix: str, encoding: str) -> str:
    from markitdown import StreamInfo, converters

    if suffix not in (".pdf", ".html", ".htm") and zipfile.is_zipfile(io.BytesIO(data)):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise Refused(f"it unpacks to more than {MAX_UNPACKED_BYTES >> 20} MiB")
    if suffix.startswith(".xls"):
        return _workbook_text(io.BytesIO(data))
    # One converter, not the MarkItDown class, which guesses formats, opens archives and can fetch URLs.
    kind = {".pdf": "Pdf", ".docx": "Docx", ".pptx": "Pptx", ".html": "Html", ".htm": "Html"}[suffix]
    info = StreamInfo(extension=suffix, charset=encoding)
    result = getattr(converters, f"{kind}Converter")().convert(io.BytesIO(data), info)
    text: str = result.markdown.strip()
    return f"# {result.title}\n\n{text}" if result.title and result.title not in text[:200] else text


def _reply(data: bytes, suffix: str, encoding: str) -> dict[str, str]:
    try:
        text = _text(data, suffix, encoding)
        if len(text) > MAX_TEXT_CHARS:
            raise Refused(f"its text is longer than {MAX_TEXT_CHARS:,} characters")
        return {"text": text.encode(errors="replace").decode()}
    except Refused as error:
        return {"error": str(error)}
    except MemoryError:
        return {"error": "converting it takes too much memory"}
    except Exception as error:
        cause = error.__cause__ or error
        if isinstance(cause, ModuleNotFoundError) and cause.name:
            return {"missing": cause.name, "error": f"the converter cannot import {cause.name}"}
        return {"error": f"it cannot be read as {suffix} ({type(error).__name__}: {str(error)[:200]})"}


def _limit(seconds: int, memory: int) -> None:
    if sys.platform != "win32":
        signal.alarm(seconds)  # unhandled, so it ends the process even inside C code
    if sys.platform == "linux":
        import resource

        ceiling = resource.getrlimit(resource.RLIMIT_DATA)[1]
        allowed = memory if ceiling == resource.RLIM_INFINITY else min(memory, ceiling)
        resource.setrlimit(resource.RLIMIT_DATA, (allowed, ceiling))


def main() -> None:
    replies, sys.stdout = sys.stdout, sys.stderr  # parsers print
    for line in sys.stdin.buffer:
        request = json.loads(line)
        data = sys.stdin.buffer.read(request["size"])
        _limit(request["seconds"], request["memory"])
        reply = _reply(data, request["suffix"], request["encoding"])
        _limit(0, request["memory"])
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
