"""A token holds all that its bearer needs: where the coordinator is, how to recognise it, and a secret."""

import binascii
from typing import Literal

from msgspec import DecodeError, Struct, msgpack

from dibs_shared.errors import BadInput

PREFIX = "dibs1_"
# A user's; one that lets machines join; and what a machine gets in exchange, for that node alone.
TokenKind = Literal["user", "join", "node"]
_TO_TEXT, _FROM_TEXT = bytes.maketrans(b"+/", b"._"), bytes.maketrans(b"._", b"+/")


class Token(Struct, array_like=True):
    kind: TokenKind
    name: str  # Empty for a join token that any new node may use.
    address: str
    fingerprint: bytes  # The SHA-256 of the coordinator's certificate.
    secret: bytes

    def __str__(self) -> str:
        """Nothing in it needs quotes in a shell."""
        encoded = binascii.b2a_base64(msgpack.encode(self), newline=False)
        return PREFIX + encoded.translate(_TO_TEXT, b"=").decode()


def parse_token(text: str) -> Token:
    """A terminal or a mail program may have folded it."""
    plain = "".join(text.split()).strip("'\"")
    try:
        if plain.startswith(PREFIX) and len(plain) < 1000:
            encoded = plain.removeprefix(PREFIX).encode().translate(_FROM_TEXT)
            token = msgpack.decode(binascii.a2b_base64(encoded + b"=="), type=Token)
            if len(token.fingerprint) == 32:
                return token
    except (ValueError, DecodeError, RecursionError):
        pass
    raise BadInput(f"That is not a whole token. It begins with {PREFIX}; copy all that `dibs token create` prints.")
