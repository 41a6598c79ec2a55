"""A reader passes over a field that it does not know, so a renamed one would be lost in silence."""

import json

import pytest

from tests.support.format_samples import STORED, stored_fields

# By each record's tag, or else its class's name.
FORMAT_1 = {
    "message": """role content reasoning tool_calls tool_call_id name is_error ran_with cached
        injected native turn""",
    "tool_started": "call_id",
    "tool_turn": "call_id request reply excerpt",
    "state": "changes",
    "view": """dropped_before placeholder max_result_chars summarized_from summarized_before
        summary turn""",
    "end": "status stop_reason answer error discarded helper",
    "child": "call_id step seconds",
    "text": "text",
    "image": "url",
    "ToolCall": "name arguments id raw repairs",
    "Native": "origin data",
    "Turn": """model stop_reason usage setup provider_stop_reason replica timing prompt_chars
        output_chars reasoning_chars retries discarded cost_is_estimate repairs raw_text raw_reply
        tokens""",
    "Change": "path value removed",
    "Usage": "input_tokens output_tokens cached_tokens cache_write_tokens reasoning_tokens cost",
    "Timing": "e2el ttft tpot itl_median itl_p99 queued retrying",
    "Tokens": "shared prompt_ids output_ids logprobs",
}
FORMAT_2 = json.loads((STORED / "format-2/fields.json").read_text())


@pytest.mark.parametrize("name", FORMAT_1)
def test_every_field_of_format_1_is_still_read(name):
    assert set(FORMAT_1[name].split()) - set(stored_fields()[name]) == set()


def test_every_field_of_format_2_is_still_read():
    today = stored_fields()
    assert "tool_note" in FORMAT_2
    for name, fields in FORMAT_2.items():
        assert set(fields) - set(today[name]) == set(), name
