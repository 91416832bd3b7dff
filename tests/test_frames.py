import struct

import msgpack
import numpy as np
import pytest

from aangel.net.frames import CALL, KINDS, MAX_HEADER_BYTES, Decoder, Encoder, ProtocolError


def random_value(random, depth=0):
    match random.integers(6 if depth < 3 else 4):
        case 0:
            return [None, True, -(2**63), 2**64 - 1, 0.1, b"\x00"][random.integers(6)]
        case 1:
            return "é" * int(random.choice([0, 3, 50_000], p=[0.3, 0.65, 0.05]))
        case 2:
            shape = random.integers(0, 4, random.integers(0, 4))
            return np.asarray(random.integers(0, 99, shape), random.choice(["?", "u1", "i8", "f4"]))
        case 3:
            return random.random(random.choice([10, 20_000]))[::2]
        case 4:
            return [random_value(random, depth + 1) for _ in range(random.integers(4))]
    return {key: random_value(random, depth + 1) for key in ("a", 7)}


def comparable(value):
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, dict):
        return {key: comparable(item) for key, item in value.items()}
    return [comparable(item) for item in value] if isinstance(value, list | tuple) else value


def encoded(*frames) -> bytes:
    return b"".join(part for frame in frames for part in Encoder().encode(*frame)[0])


def decoded(stream: bytes, sizes, decoder=None) -> list:
    decoder, frames, at = decoder or Decoder(), [], 0
    while at < len(stream):
        room = decoder.buffer()
        assert len(room)
        count = min(len(room), len(stream) - at, sizes())
        room[:count] = stream[at : at + count]
        frames += decoder.advance(count)
        at += count
    return frames


@pytest.mark.parametrize("seed", range(40))
def test_frames_survive_any_split_of_the_stream(seed):
    random = np.random.default_rng(seed)
    frames = [(int(random.choice(KINDS)), call, random_value(random)) for call in range(8)]
    stream = encoded(*frames)
    for sizes in (lambda: len(stream), lambda: int(2 ** random.uniform(0, 17))):
        assert comparable(decoded(stream, sizes)) == comparable(frames)
    assert comparable(decoded(stream[:-1], lambda: 1000)) == comparable(frames[:-1])


def test_byte_by_byte_with_trailing_bytes():
    frame = (CALL, 2**63, ["push", np.arange(5), np.empty((0, 3))])
    stream = encoded(frame)
    assert comparable(decoded(stream + stream[:20], lambda: 1)) == comparable([frame])


@pytest.mark.parametrize("seed", range(10))
def test_damaged_streams_give_frames_or_a_protocol_error(seed):
    random, refused = np.random.default_rng(seed), 0
    stream = encoded(*[(CALL, 1, ["x", {1: np.arange(3)}, np.ones((1, 2), "f4")])] * 3)
    for _ in range(300):
        damaged = bytearray(stream)
        for at in random.integers(len(stream), size=3):
            damaged[at] = random.integers(256)
        try:
            assert len(decoded(bytes(damaged), lambda: 50)) <= 3
        except ProtocolError:
            refused += 1
    assert refused > 100


@pytest.mark.parametrize(
    "header",
    [
        msgpack.packb(msgpack.ExtType(10, struct.pack("<2Q", 2**40, 2**40))),
        msgpack.packb(msgpack.ExtType(10, struct.pack("<2Q", 0, 2**63))),
        msgpack.packb(msgpack.ExtType(99, b"")),
        msgpack.packb(msgpack.ExtType(1, b"abc")),
        b"\xc1",
    ],
)
def test_impossible_arrays_are_refused(header):
    with pytest.raises(ProtocolError):
        decoded(struct.pack("<IIQ", CALL, len(header), 1) + header, lambda: 99)


def test_an_oversized_header_is_refused_before_it_arrives():
    with pytest.raises(ProtocolError):
        decoded(struct.pack("<IIQ", CALL, MAX_HEADER_BYTES + 1, 1), lambda: 99)


def test_large_arrays_are_neither_copied_out_nor_in():
    sent, place = np.arange(100_000.0), np.zeros(100_000)
    buffers, _ = Encoder().encode(CALL, 1, sent)
    assert np.shares_memory(np.asarray(buffers[1]), sent)
    decoder = Decoder(lambda *_: place)
    decoded(buffers[0], lambda: 99, decoder)
    assert np.shares_memory(np.asarray(decoder.buffer()), place)


def test_objects_are_never_sent():
    with pytest.raises(TypeError, match="cannot send"):
        Encoder().encode(CALL, 1, np.array([object()]))
