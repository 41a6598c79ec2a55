"""Documents as text, for the toolkits that read them."""

from agent_runtime_tools.documents.reading import DocumentError, check_encoding, needs_conversion, read_bytes, to_text

__all__ = ["DocumentError", "check_encoding", "needs_conversion", "read_bytes", "to_text"]
