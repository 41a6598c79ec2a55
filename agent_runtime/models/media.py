"""Fits a conversation's PDFs and images to a model, as one that it refuses fails every turn."""

import base64
import bisect
import importlib
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol, cast

from msgspec.structs import replace

from agent_runtime.dialects.markers import neutralise
from agent_runtime.errors import FatalError, ModelError, ToolError, UsageError
from agent_runtime.messages import Document, Image, Message, Part, Text, well_formed
from agent_runtime.models.settings import ModelSettings
from agent_runtime.models.shared_start import shared_start
from agent_runtime.protocols.base import client_origin
from agent_runtime.support.concurrency import in_thread
from agent_runtime.support.shortening import shortened

# Above this many images in a request, a provider with a limit on their size has a lower one.
MANY_IMAGES = 20
MAX_SIDE_OF_MANY = 2000
MAX_REMEMBERED_TEXTS = 64

_ABOUT_A_PDF = re.compile(r"pdf|\bfile\b|document", re.IGNORECASE)
_remembered: dict[tuple[str, str], str] = {}  # a batch's episodes often share a PDF


class Converter(Protocol):
    """The module that a profile names. Both functions may block."""

    def pdf_text(self, data: bytes) -> str:
        """Raises ToolError, with a clause that says why, if it cannot be read."""

    def smaller_image(self, data: bytes, max_side: int, max_bytes: int) -> Image | None:
        """None if the image is to be sent as it is."""


class MediaFitter:
    """Serves one conversation with one model, and converts each part once."""

    def __init__(self, settings: ModelSettings) -> None:
        profile = settings.profile
        self._settings = settings
        has_plain_history = settings.dialect or profile.result_template
        self._pdf_room = 0 if has_plain_history else profile.max_pdf_bytes
        self._client_origin = None if settings.dialect else client_origin(profile.protocol)
        self._sends_pdfs = False
        self._seen: list[Message] = []
        self._places: list[int] = []  # of those that have parts, or that record a PDF's text
        self._digests: dict[Document, str] = {}
        self._texts: dict[str, str] = {}
        self._images: dict[tuple[Image, int], Image] = {}
        self.document_texts: dict[str, str | None] | None = None
        """For the turn that answers the messages which were last fitted."""

    async def fitted(self, messages: Sequence[Message]) -> Sequence[Message]:
        """Raises ModelError if a PDF of the user's is needed as text, and has none."""
        self.document_texts = None
        self._sends_pdfs = False
        self._find_places(messages)
        if not self._places:
            return messages
        found = [messages[place] for place in self._places]
        with_parts = [message for message in found if type(message.content) is not str]
        # What a gateway's client wrote goes as it is to a model of the same protocol.
        ours = [each for each in with_parts if not self._goes_as_written(each)]
        changes = await self._documents_as_text(ours, found) | await self._smaller_images(ours)
        return _with_parts_changed(messages, changes, self._places) if changes else messages

    def _find_places(self, messages: Sequence[Message]) -> None:
        """It looks only at the messages from the first that is new or has changed."""
        same = shared_start(self._seen, messages)
        self._seen[same:] = messages[same:]
        del self._places[bisect.bisect_left(self._places, same) :]
        for place in range(same, len(messages)):
            message = messages[place]
            texts = message.turn and message.turn.document_texts
            if type(message.content) is not str or (texts and any(texts.values())):
                self._places.append(place)

    def gives_up_on_pdfs(self, error: ModelError) -> bool:
        """Whether the model refused a PDF, as for its number of pages. All then go as text."""
        is_refused = error.kind == "bad_request" and _ABOUT_A_PDF.search(str(error))
        if not (is_refused and self._sends_pdfs):
            return False
        self._pdf_room = 0
        return True

    def _goes_as_written(self, message: Message) -> bool:
        return message.native is not None and message.native.origin == self._client_origin

    async def _documents_as_text(
        self, holders: Sequence[Message], messages: Sequence[Message]
    ) -> dict[Part, Part]:
        room = self._pdf_room
        roles: dict[Document, str] = {}
        for message in holders:
            for document in message.documents:
                if len(document.url) <= room:
                    room -= len(document.url)
                    self._sends_pdfs = True
                else:
                    roles.setdefault(document, message.role)
        if not roles:
            return {}

        recorded = _recorded_texts(messages)
        self._texts |= recorded
        self.document_texts = {}
        changes: dict[Part, Part] = {}
        for document, role in roles.items():
            if document not in self._digests:
                self._digests[document] = document.digest
            digest = self._digests[document]
            if digest not in self._texts:
                self._texts[digest] = await self._text_of(document, role)
            self.document_texts[digest] = None if digest in recorded else self._texts[digest]
            changes[document] = Text(self._texts[digest])
        return changes

    async def _text_of(self, document: Document, role: str) -> str:
        key = self._settings.profile.media_converter, Document(document.url).digest
        try:
            text = _remembered.get(key) or await in_thread(self._read_pdf, document)
        except ToolError as reason:
            if role == "tool":  # the model can look elsewhere
                return neutralise(f"[{document.name} cannot be read: {reason}]")
            problem = f"{self._settings.name} needs {document.name} as text, but {reason}"
            raise FatalError(problem, kind="bad_request") from None
        if len(_remembered) >= MAX_REMEMBERED_TEXTS:
            _remembered.clear()
        _remembered[key] = text
        text = shortened(text, document.max_chars or len(text))
        return neutralise(well_formed(f"[The text of {document.name}]\n{text}"))

    def _read_pdf(self, document: Document) -> str:
        return self._converter().pdf_text(_data_of(document))

    async def _smaller_images(self, holders: Sequence[Message]) -> dict[Part, Part]:
        max_side = self._settings.profile.max_image_side
        if not max_side:
            return {}
        images = [image for message in holders for image in message.images]
        if len(images) > MANY_IMAGES:
            max_side = min(max_side, MAX_SIDE_OF_MANY)
        changes: dict[Part, Part] = {}
        for image in images:
            if not image.url.startswith("data:"):
                continue
            if (image, max_side) not in self._images:
                self._images[image, max_side] = await in_thread(self._within, image, max_side)
            if self._images[image, max_side] != image:
                changes[image] = self._images[image, max_side]
        return changes

    def _within(self, image: Image, max_side: int) -> Image:
        try:
            data = _data_of(image)
        except ToolError:  # the provider will say so
            return image
        max_bytes = self._settings.profile.max_image_bytes * 3 // 4 or len(data)
        return self._converter().smaller_image(data, max_side, max_bytes) or image

    def _converter(self) -> Converter:
        name = self._settings.profile.media_converter
        try:
            return cast(Converter, importlib.import_module(name))
        except (ImportError, ValueError) as error:
            raise UsageError(
                f"profile.media_converter {name!r} cannot be imported: {error}"
            ) from None


def as_read(shown: list[Message], log: Sequence[Message]) -> list[Message]:
    """The messages with text in the place of each PDF that the log's last turn read as text."""
    turn = log[-1].turn
    if not (turn and turn.document_texts):
        return shown
    texts = _recorded_texts(log)
    changes: dict[Part, Part] = {}
    for document in {document for message in shown for document in message.documents}:
        digest = document.digest
        if digest in turn.document_texts and digest in texts:
            changes[document] = Text(texts[digest])
    return _with_parts_changed(shown, changes, range(len(shown)))


def _recorded_texts(messages: Sequence[Message]) -> dict[str, str]:
    texts: dict[str, str] = {}
    for message in messages:
        if message.turn and message.turn.document_texts:
            texts |= {key: text for key, text in message.turn.document_texts.items() if text}
    return texts


def _with_parts_changed(
    messages: Sequence[Message], changes: Mapping[Part, Part], places: Iterable[int]
) -> list[Message]:
    changed = list(messages)
    for place in places:
        message = messages[place]
        if any(part in changes for part in message.media):
            assert not isinstance(message.content, str)
            parts = tuple(changes.get(part, part) for part in message.content)
            message = replace(message, content=parts)
            if not message.media:
                message = replace(message, content=message.text)
            changed[place] = message
    return changed


def _data_of(part: Document | Image) -> bytes:
    try:
        return base64.b64decode(part.url.partition(",")[2])
    except ValueError:
        raise ToolError("it is not valid base64") from None
