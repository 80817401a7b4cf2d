"""Arguments, paths and variables are bytes to Linux, but text in JSON and msgpack.

None of them can hold a NUL, so NUL is free to be an escape: a byte that is not UTF-8 travels as NUL
and two hex digits.
"""

import os
import re

from dibs_shared.errors import BadInput

_NO_NUL = "holds a NUL character, which Linux cannot pass to a program. Remove it."


def to_wire(text: str) -> str:
    if "\0" in text:
        raise BadInput(f"{text[:40]!r} {_NO_NUL}")
    if text.isascii():
        return text
    try:
        decoded = os.fsencode(text).decode(errors="surrogateescape")
    except UnicodeEncodeError:
        raise BadInput(f"{text[:40]!r} cannot be encoded in this locale. Use a UTF-8 one.") from None
    return re.sub("[\udc80-\udcff]", lambda match: f"\0{ord(match[0]) & 0xFF:x}", decoded)


def check_wire(text: str) -> None:
    if "\0" in text and re.search("\0(?![89a-f][0-9a-f])", text):
        raise BadInput(f"the text {_NO_NUL}")


def to_bytes(wire: str) -> bytes:
    if "\0" not in wire:
        return wire.encode()
    return re.sub(b"\0(..)", lambda match: bytes([int(match[1], 16)]), wire.encode())


def printable(wire: str) -> str:
    """The text with nothing left in it that a terminal would obey."""
    if wire.isprintable():
        return wire
    text = re.sub("\0([89a-f][0-9a-f])", r"\\x\1", wire)
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def fill(template: str, value: str) -> str:
    """Replaces `{}` with the value, and `{{}}` with `{}`."""
    if "{}" not in template:
        return template
    return "{}".join(part.replace("{}", value) for part in template.split("{{}}"))
