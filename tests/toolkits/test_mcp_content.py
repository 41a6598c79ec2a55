"""What the model is given of an MCP server's tools and binary resources."""

import base64
import sys
from types import SimpleNamespace

import pytest

from agent_runtime.support.options import MissingExtraError
from agent_runtime_tools.mcp.tolerance import Tolerance
from tests.conftest import needs_module
from tests.support.sample_documents import TIDE_PDF


def shown(data, uri, media_type):
    needs_module("mcp")
    from mcp.types import BlobResourceContents

    from agent_runtime_tools.mcp.results import resource_parts

    blob = base64.b64encode(data).decode()
    [part] = resource_parts([BlobResourceContents(uri=uri, blob=blob, mime_type=media_type)])
    return part


def test_a_binary_resource_that_is_text_is_read():
    assert shown("é".encode(), "x://a", "application/octet-stream") == "[Resource x://a]\né"
    assert "3 bytes of unknown type, which cannot be shown" in shown(b"\xff\0\1", "x://a", None)


@pytest.mark.slow
@pytest.mark.parametrize(("uri", "media_type"), [("x://a", "application/pdf"), ("x://a.pdf", None)])
def test_a_document_is_read(uri, media_type):
    assert shown(TIDE_PDF, uri, media_type) == f"[Resource {uri}]\nHigh tide is at noon."


async def test_a_tool_that_runs_only_as_a_task_is_not_offered():
    async def listing(message):
        kinds = ("required", "optional")
        return {"tools": [{"name": kind, "execution": {"taskSupport": kind}} for kind in kinds]}

    tolerance = Tolerance(is_modern=False)
    await tolerance(SimpleNamespace(method="tools/list"), listing)
    assert list(tolerance.tools) == ["optional"]


def test_a_document_that_needs_a_missing_extra_is_not_hidden_from_the_user(monkeypatch):
    monkeypatch.setitem(sys.modules, "pypdfium2", None)
    with pytest.raises(MissingExtraError, match="research"):
        shown(b"%PDF-1.7", "x://a.pdf", "application/pdf")
