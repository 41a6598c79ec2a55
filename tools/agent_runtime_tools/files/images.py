"""Image files as providers take them: a refused image would fail every later turn of the episode."""

import io
from pathlib import PurePath

from agent_runtime import Image, import_extra
from agent_runtime_tools.documents import DocumentError

MAX_PIXELS = 64_000_000
MAX_SIDE = 2000
MAX_BYTES = 3 * 2**20  # under 5 MB as base64

_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff")
_SENT_AS_THEY_ARE = ("PNG", "JPEG", "WEBP")


def is_image(name: str) -> bool:
    return PurePath(name).suffix.lower() in _SUFFIXES


def to_image(data: bytes) -> Image:
    import_extra("PIL", "research")
    import PIL.Image
    import PIL.ImageOps

    try:
        with PIL.Image.open(io.BytesIO(data), formats=(*_SENT_AS_THEY_ARE, "GIF", "BMP", "TIFF")) as opened:
            if opened.width * opened.height > MAX_PIXELS:
                raise DocumentError(f"it has more than {MAX_PIXELS:,} pixels")
            opened.load()
            if opened.format in _SENT_AS_THEY_ARE and max(opened.size) <= MAX_SIDE and len(data) <= MAX_BYTES:
                return Image.from_bytes(data, f"image/{opened.format.lower()}")
            picture = PIL.ImageOps.exif_transpose(opened).convert("RGBA")
    except PIL.Image.DecompressionBombError:
        raise DocumentError(f"it has more than {MAX_PIXELS:,} pixels") from None
    except (OSError, SyntaxError, ValueError):
        raise DocumentError("it is damaged, or not an image") from None
    picture.thumbnail((MAX_SIDE, MAX_SIDE))
    on_white = PIL.Image.new("RGB", picture.size, "white")
    on_white.paste(picture, mask=picture)
    for quality in (90, 50):
        on_white.save(encoded := io.BytesIO(), "JPEG", quality=quality)
        if encoded.tell() <= MAX_BYTES:
            break
    return Image.from_bytes(encoded.getvalue(), "image/jpeg")
