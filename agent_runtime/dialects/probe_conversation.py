"""A small invented conversation, which shows how a chat template writes each kind of message."""

from agent_runtime.messages import Message, ToolCall, ToolSpec

_SCHEMA = {
    "type": "object",
    "properties": {"probe_key": {"type": "string", "description": "A key."}},
    "required": [],
}
TOOL = ToolSpec("probe_tool", "A tool.", _SCHEMA)
QUESTION = Message("user", "probe_question")
ANSWER = Message("assistant", "probe_answer")
CALL = ToolCall(TOOL.name, {"probe_key": "probe_value"}, "call00001")
CALLING = Message("assistant", tool_calls=(CALL,))
RESULT = Message("tool", "probe_result", tool_call_id=CALL.id, name=TOOL.name)
