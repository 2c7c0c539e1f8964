"""Mends the invalid JSON that profilers write. Every repair takes time in proportion to its text."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
import numpy as np

Text = bytes | memoryview

UNDECODABLE = (msgspec.DecodeError, UnicodeDecodeError)
# The largest real events, optimizer ops over thousands of tensors, are under 1 MB.
MAX_MENDED_BYTES = 4 << 20

# The closing quote is optional, or an unterminated string would be scanned again from each `\"` in it.
_STRING = rb'"[^"\\]*(?:\\.[^"\\]*)*"?'
_NOT_A_NUMBER = (
    rb"(?<![\w.+-])[-+]?(?:inf(?:inity)?|nan(?:\(\w{0,16}\))?|1\.#(?:inf|ind|qnan)0*"
    rb"|\d{300,}(?:\.\d+)?|\d+(?:\.\d+)?e\+?\d{3,})(?=\s*[,}\]])"
)
_TOKEN = re.compile(b"(%b)|%b" % (_STRING, _NOT_A_NUMBER), re.DOTALL | re.IGNORECASE)
_CONTROL_AS_SPACE = bytes.maketrans(bytes(range(32)), b" " * 32)
_BACKSLASH = re.compile(rb'\\(["\\/]?)')

_OPENING = re.compile(rb'[{}\[\]]|(:\s*)?"')
_AFTER_MEMBER = rb'"(?=\s*(?:,\s*"[^"\\]{1,80}"\s*:|\}[\s}\]]*(?:,\s*(?:\{\s*)?"|\Z)))'
_KEY_END = re.compile(rb'"(?=\s*:)')
_VALUE_END = re.compile(_AFTER_MEMBER)
_QUOTED_JSON = re.compile(rb'\{\s*"[^"]{1,80}"\s*:|\[\s*\{?\s*"[^,}]')
_QUOTED_JSON_END = re.compile(rb"(?<=[}\]])" + _AFTER_MEMBER)
_ITEM_END = re.compile(rb'"(?=\s*(?:,\s*["\[{\d-]|\]\s*[,}\]]))')
EVENT_FIELD = re.compile(rb'"(ph|cat|ts|dur|pid|tid|args)"\s*:')


class Repair(NamedTuple):
    text: bytes
    changes_text: bool  # else only bare `inf` and `nan` became null, which deserves no warning


def is_utf8(text: Text) -> bool:
    """The decoder checks only the strings that it keeps."""
    is_ascii = np.frombuffer(text, dtype=np.int8).min(initial=0) >= 0
    return bool(is_ascii) or str(text, errors="ignore").encode() == text


def repairs(text: bytes) -> Iterator[Repair]:
    """Guesses at what was meant, the least bold first."""
    if len(text) > MAX_MENDED_BYTES:
        return
    mended = _TOKEN.sub(_mend_token, text)
    if mended != text:
        yield Repair(mended, mended != _TOKEN.sub(lambda match: match[1] or b"null", text))
    if (quoted := _escape_inner_quotes(text)) not in (None, text):
        yield Repair(_TOKEN.sub(_mend_token, quoted), True)


def _is_string(token: bytes) -> bool:
    try:
        msgspec.json.decode(token)
    except UNDECODABLE:
        return False
    return True


def _mend_token(match: re.Match[bytes]) -> bytes:
    if not (token := match[1]):
        return b"null"
    if _is_string(token):
        return token
    token = token.translate(_CONTROL_AS_SPACE).decode(errors="replace").encode()
    if _is_string(token):
        return token
    # One lone backslash shows that the `\t` of `C:\Users\tom` is none either. Kineto now writes `/` too.
    return _BACKSLASH.sub(lambda escape: escape[0] if escape[1] else b"/", token)


def _escape_inner_quotes(text: bytes) -> bytes | None:
    """A string is taken to end at the first quote after which the JSON could go on."""
    pieces, containers, at = [], [], 0
    while match := _OPENING.search(text, at):
        pieces.append(text[at : match.end()])
        at = match.end()
        if match[0] in b"{[":
            containers.append(match[0])
        elif match[0] in b"}]":
            del containers[-1:]
        else:
            ending = _ITEM_END if containers[-1:] == [b"["] else _KEY_END
            if match[1]:
                ending = _QUOTED_JSON_END if _QUOTED_JSON.match(text, at) else _VALUE_END
            end = ending.search(text, at)
            # A string that swallowed an event's fields would hide that the event was lost.
            if not end or (ending is not _QUOTED_JSON_END and EVENT_FIELD.search(text, at - 1, end.start())):
                return None
            pieces.append(_as_string(text[at : end.start()]))
            at = end.end()
    return b"".join([*pieces, text[at:]])


def _as_string(inner: bytes) -> bytes:
    """With its closing quote."""
    if not _is_string(b'"%b"' % inner):
        inner = inner.replace(b'\\"', b'"').replace(b"\\", b"/").replace(b'"', b'\\"')
    return inner + b'"'


def open_brackets(text: bytes) -> int:
    bare = _TOKEN.sub(b"", text)
    return bare.count(b"{") + bare.count(b"[") - bare.count(b"}") - bare.count(b"]")


def decode_mending(document: bytes) -> tuple[Any, bool]:
    """A small JSON document, and whether its text had to be changed. None if it is beyond mending."""
    with suppress(*UNDECODABLE):
        return msgspec.json.decode(document), False
    for repair in repairs(document):
        with suppress(*UNDECODABLE):
            return msgspec.json.decode(repair.text), repair.changes_text
    return None, False


def decode_leniently(document: bytes) -> Any:
    return decode_mending(document)[0]
