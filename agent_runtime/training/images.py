"""The images of an export's rows. Each becomes a file that is named by its content."""

import base64
import hashlib
import re
from pathlib import Path
from urllib.parse import unquote

from msgspec import Struct

from agent_runtime.errors import UsageError
from agent_runtime.messages import Image, Json
from agent_runtime.training.samples import Refused, Sample

MARK = "<image>"
MEDIA_MARKS = (MARK, "<video>", "<audio>")  # trainers put the next file wherever one stands

# A URL's own media type is often wrong, so the first bytes decide.
_SUFFIXES = {
    rb"\x89PNG": "png",
    rb"\xff\xd8\xff": "jpg",
    rb"GIF8": "gif",
    rb"RIFF....WEBP": "webp",
    rb"BM": "bmp",
    rb"II\*\0|MM\0\*": "tiff",
}


class ImageFile(Struct, frozen=True):
    """What a row's `images` hold until the row is written."""

    name: str
    data: bytes


def image_files(sample: Sample) -> list[ImageFile]:
    """The sample's images, in the order in which the model saw them. Raises Refused."""
    files = []
    for place, message in enumerate(sample.messages):
        where = sample.where(place)
        if message.images and message.role not in ("user", "tool"):
            detail = f"{where} is the {message.role}'s, and only prompts and results can hold one"
            raise Refused("images", detail)
        files += [_file(image, where) for image in message.images]
    return files


def _file(image: Image, where: str) -> ImageFile:
    if not image.url.startswith("data:"):
        detail = f"{where} has only the address of an image, and an export fetches nothing"
        raise Refused("images", detail)
    encoded = "".join(unquote(image.url.partition(",")[2]).split())
    encoded = encoded.replace("-", "+").replace("_", "/")  # the alphabet for URLs
    try:  # unless told to validate, it skips what it does not know, and the file would be corrupt
        data = base64.b64decode(encoded, validate=True)
    except ValueError:
        raise Refused("images", f"{where} has an image that is not valid base64") from None
    for start, suffix in _SUFFIXES.items():
        if re.match(start, data, re.DOTALL):
            return ImageFile(f"{hashlib.sha256(data).hexdigest()[:32]}.{suffix}", data)
    raise Refused("images", f"{where} has an image that is no PNG, JPEG, GIF, WebP, BMP or TIFF")


def marked(content: str | list[Json]) -> str:
    """A Chat Completions message's content as text, with a mark in the place of each image."""
    if isinstance(content, str):
        return content
    pieces = []
    follows_text = False
    for part in content:
        is_text = part["type"] == "text"
        if is_text and follows_text:
            pieces.append("\n")
        pieces.append(part["text"] if is_text else MARK)
        follows_text = is_text
    return "".join(pieces)


class ImageFolder:
    """The folder `name` beside the rows. Its files go into `draft`, or nowhere in a dry run."""

    def __init__(self, name: str = "", draft: Path | None = None) -> None:
        self.name = name
        self._draft = draft

    def save(self, image: ImageFile) -> str:
        """Returns the file's path from the folder of the rows."""
        if self._draft and not (file := self._draft / image.name).exists():
            try:
                file.write_bytes(image.data)
            except OSError as error:
                raise UsageError(f"cannot write to {self.name}: {error.strerror}") from None
        return f"{self.name}/{image.name}"
