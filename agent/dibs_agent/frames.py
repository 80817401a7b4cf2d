"""Length-prefixed msgpack, for the journal and for the socket between the agent and a shepherd."""

from msgspec import msgpack

_encode = msgpack.Encoder().encode


def frame(message: object) -> bytes:
    body = _encode(message)
    return len(body).to_bytes(4) + body


def take_frames(buffer: bytearray) -> list[bytearray]:
    """Removes the whole frames from the buffer and returns their bodies."""
    bodies, start, size = [], 0, len(buffer)
    while (end := start + 4 + int.from_bytes(buffer[start : start + 4])) <= size:
        bodies.append(buffer[start + 4 : end])
        start = end
    del buffer[:start]
    return bodies
