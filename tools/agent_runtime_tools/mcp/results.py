"""Turns MCP content into the text and images that a model can take."""

import base64
import itertools
import json
from collections.abc import Iterable
from typing import Any

from mcp import types

from agent_runtime import Image
from agent_runtime_tools.documents import DocumentError, to_text
from agent_runtime_tools.files.images import to_picture
from agent_runtime_tools.mcp.secrets import Secrets

MAX_IMAGES = 20  # providers limit the images in a request, and these stay in every later one

Part = str | Image
Resource = types.TextResourceContents | types.BlobResourceContents

_OFFICE = "application/vnd.openxmlformats-officedocument"
_SUFFIXES = {
    "application/pdf": ".pdf",
    "application/vnd.ms-excel": ".xls",
    f"{_OFFICE}.wordprocessingml.document": ".docx",
    f"{_OFFICE}.presentationml.presentation": ".pptx",
    f"{_OFFICE}.spreadsheetml.sheet": ".xlsx",
}
_SHOWN_ABOVE = "[the data that is shown above]"


def call_parts(result: types.CallToolResult) -> list[Part]:
    """This decodes images, so it belongs in a thread."""
    parts = [part for block in result.content for part in _block_parts(block)]
    if result.structured_content is None:
        return parts
    structured = result.structured_content["value"]  # as `Tolerance` wraps it
    # The protocol asks servers to repeat structured content in the blocks, and most do.
    blocks = [block.model_dump(by_alias=True) for block in result.content]
    if not _repeats(structured, blocks):
        text = json.dumps(structured, ensure_ascii=False)
        for encoded in filter(None, map(_encoded_data, blocks)):
            text = text.replace(encoded, _SHOWN_ABOVE)
        parts.append(text)
    return parts


def resource_parts(resources: Iterable[Resource]) -> list[Part]:
    parts: list[Part] = []
    for resource in resources:
        label = f"Resource {resource.uri}"
        if isinstance(resource, types.TextResourceContents):
            parts.append(f"[{label}]\n{resource.text}")
        else:
            parts += _binary_parts(label, resource.blob, resource.mime_type)
    return parts


def resource_line(kind: str, uri: str, name: str, description: str | None) -> str:
    return f"[{kind} {uri}: {name}] {description or ''}".rstrip()


def as_result(parts: list[Part], secrets: Secrets) -> str | list[Part]:
    """What the model is given, without any key."""
    images = [index for index, part in enumerate(parts) if isinstance(part, Image)]
    if not images:
        return secrets.hide_keys(as_text(parts)) or "[no output]"
    if surplus := set(images[MAX_IMAGES:]):
        parts = [part for index, part in enumerate(parts) if index not in surplus]
        parts.append(f"[Only the first {MAX_IMAGES} of {len(images)} images are shown.]")
    result: list[Part] = []
    for is_text, group in itertools.groupby(parts, lambda part: isinstance(part, str)):
        stretch = list(group)
        result += [secrets.hide_keys(as_text(stretch))] if is_text else stretch
    return result


def as_text(parts: Iterable[Part]) -> str:
    return "\n".join(part for part in parts if isinstance(part, str))


def _block_parts(block: types.ContentBlock) -> list[Part]:
    if isinstance(block, types.TextContent):
        return [block.text]
    if isinstance(block, types.EmbeddedResource):
        return resource_parts([block.resource])
    if isinstance(block, types.ResourceLink):
        return [resource_line("Resource", block.uri, block.name, block.description)]
    return _binary_parts(block.type.capitalize(), block.data, block.mime_type)


def _binary_parts(label: str, encoded: str, media_type: str | None) -> list[Part]:
    media_type = media_type or "unknown type"
    try:
        # Some servers send a whole data URL, and some leave the padding off.
        standard = encoded.rpartition(",")[2].replace("-", "+").replace("_", "/")
        data = base64.b64decode(standard + "==")
    except ValueError:
        return [f"[{label}: {media_type}, not valid base64]"]
    if media_type.startswith("text/") or media_type.partition(";")[0].endswith(("json", "xml")):
        return [f"[{label}]\n{data.decode(json.detect_encoding(data), 'replace')}"]
    reason = ""
    try:
        return to_picture(data).parts()  # its type is often stated wrongly, or not at all
    except DocumentError as error:
        if media_type.startswith("image/"):
            reason = f": {error}"
    if data and not media_type.startswith(("image/", "audio/", "video/")):
        try:
            return [f"[{label}]\n{to_text(data, _file_name(label, media_type))}"]
        except DocumentError as error:
            reason = f": {error}"
    return [f"[{label}: {len(data):,} bytes of {media_type}, which cannot be shown{reason}]"]


def _file_name(label: str, media_type: str) -> str:
    """A name whose suffix says how to read the data. The label ends with the resource's URI."""
    suffix = _SUFFIXES.get(media_type)
    return f"resource{suffix}" if suffix else label


def _repeats(structured: Any, blocks: list[dict[str, Any]]) -> bool:
    texts = [block["text"] for block in blocks if block["type"] == "text"]
    shown = [*texts, *map(_parsed, texts)]
    payloads = list(map(_payload, blocks))

    def is_shown(value: Any) -> bool:
        return value in shown or (_payload(value) is not None and _payload(value) in payloads)

    forms = [structured]
    if isinstance(structured, dict) and len(structured) == 1:
        forms += structured.values()  # SDKs wrap a plain return value in an object
    lists = [form for form in forms if isinstance(form, list) and form]
    return any(map(is_shown, forms)) or any(all(map(is_shown, items)) for items in lists)


def _payload(value: Any) -> str | None:
    """What a content block holds, or None if the value is no such block."""
    match value:
        case {"type": "text", "text": str(text)} | {"resource": {"text": str(text)}}:
            return text
    return _encoded_data(value)


def _encoded_data(value: Any) -> str | None:
    match value:
        case {"type": "image" | "audio", "data": str(data)} | {"resource": {"blob": str(data)}}:
            return data
    return None


def _parsed(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
