"""Keeps untrusted text from forging a turn, a call or a result.

A control token, such as `<|im_end|>`, has no place in anyone's text. A tag, such as `<answer>`,
may be asked for in a prompt, but a tool's result must not be able to write it either.
"""

import re

# What follows the "<" of a control token. No name holds "&", so an entity never completes a token.
_ANGLED_TOKENS = (
    r"/?[|｜][^\s<>|｜&]{1,60}[|｜>]>?",  # most families
    r"\w{1,60}\|>",  # Gemma 4's closing tokens
    r"/?\w{1,60}:opensource>",  # Hunyuan 3
    r"/?ifm\|\w{1,60}>",  # K2 Horizon
    r"/?(?:seed|minimax|mm):\w{1,60}>",  # Seed-OSS and MiniMax
    r"(?:/?s|bos|eos|sop|eop|eoa|eoh|eod|pad|unk)>",
    r"_(?:system|user|bot|start|end)>",  # TeleChat
    r"(?:start|begin|beginning|end)_of_(?:turn|sentence|document|utterance|image|audio)>",
    r"(?:start|end)_function_(?:declaration|call|response)>",  # FunctionGemma
    r"(?:extra_id_|SPECIAL_|unused|reserved_)[0-9]{1,6}>",  # numbered ones, as Nemotron uses
    r"(?:BOS|EOS|EOP|MASK|REKA_IMG)_TOKEN>",
    r"(?:image_soft_token|audio_soft_token|im_patch|tool_sep|tool_def_sep)>",
    r"(?:fim_(?:prefix|middle|suffix|pad)|file_sep)>",
)
_SQUARE_TOKENS = (
    r"/?(?:INST|THINK|SYSTEM_PROMPT|MODEL_SETTINGS|AVAILABLE_TOOLS)\]",  # Mistral
    r"/?(?:TOOL_CALLS|TOOL_RESULTS|TOOL_CONTENT|CALL_ID)\]",
    r"(?:IMG_BREAK|IMG_END|BEGIN_AUDIO|(?:control_|unused)[0-9]{1,6})\]",
    r"[gs]MASK\]",  # GLM
    r"\|\w{1,60}\|\]",  # EXAONE
    r"(?:BEGIN|END) FINAL RESPONSE\]",  # Apriel
    r"e~\[",  # MiniMax
)
_CLOSING_SQUARE_TOKENS = (r"~!b\[", r"~b\]", r"<\]\w{1,60}\[>\[")  # MiniMax

_TAG_NAMES = (
    "tool_call|tool_calls|tool_response|tool_result|tool_output|tools|available_tools"
    "|think|thought|answer|assistant|arg_key|arg_value|parameter"
    "|function|functions|function_calls|function_results"
    "|TOOLCALL|TOOL_RESPONSE|AVAILABLE_TOOLS|<SYS>|</SYS>"
)
_TAGS = (rf"/?(?:{_TAG_NAMES})>", "(?:function|parameter)=", "/?atem:")

_TOKENS_BY_START = {"<": _ANGLED_TOKENS, "[": _SQUARE_TOKENS, "]": _CLOSING_SQUARE_TOKENS}

CONTROL_STARTS = frozenset(_TOKENS_BY_START)
"""The characters that control tokens begin with."""

CONTROL_TOKEN = "|".join(
    f"{re.escape(start)}(?:{'|'.join(rests)})" for start, rests in _TOKENS_BY_START.items()
)
"""A regular expression for the control tokens of the known model families."""


def _start_of(start: str, *rests: str) -> re.Pattern[str]:
    """Matches the character `start` where one of the patterns `rests` follows it."""
    return re.compile(f"{re.escape(start)}(?={'|'.join(rests)})")


_KNOWN = {
    "<": _start_of("<", *_ANGLED_TOKENS, *_TAGS),
    "[": _start_of("[", *_SQUARE_TOKENS),
    "]": _start_of("]", *_CLOSING_SQUARE_TOKENS),
}

# The dialects' markers that the patterns above miss.
_registered: dict[str, re.Pattern[str]] = {}


def add_markers(*markers: str) -> None:
    for marker in markers:
        if _escape_known(marker) == marker:
            _registered[marker] = _start_of(marker[0], re.escape(marker[1:]))


def entity(character: str) -> str:
    return "&lt;" if character == "<" else f"&#{ord(character)};"


def escape_control_tokens(text: str) -> str:
    """For a prompt, which may ask for a tag. A server would read `<|im_end|>` as its end."""
    return re.sub(CONTROL_TOKEN, lambda token: entity(token[0][0]) + token[0][1:], text)


def _escape_known(text: str) -> str:
    for start, pattern in _KNOWN.items():
        if start in text:
            text = pattern.sub(entity(start), text)
    return text


def neutralise(text: str) -> str:
    """Writes the first character of every marker and control token as an HTML entity.

    It covers all dialects at once, since any episode may be exported in any of them. An entity
    stays readable, and no tokenizer's normalisation turns it back.
    """
    text = _escape_known(text)
    for marker, pattern in _registered.items():
        if marker[0] in text and marker in text:  # one character is quicker to find
            text = pattern.sub(entity(marker[0]), text)
    return text
