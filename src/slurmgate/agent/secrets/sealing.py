"""Carries secrets to a job in two halves: a one-time key in its environment, sealed bytes in a file.

Slurm's accounting may store the environment and a backup may keep the file; neither half tells anything.
"""

import os

try:
    from _sha3 import shake_256  # type: ignore[import-not-found,unused-ignore]  # hashlib loads OpenSSL
except ImportError:
    from hashlib import shake_256

HEADER = b"slurmgate-sealed-1\n"
KEY_BYTES = TAG_BYTES = 32


def seal(data: bytes) -> tuple[str, bytes]:
    """Returns a fresh key, and `data` sealed with it."""
    key = os.urandom(KEY_BYTES)
    body = _xor_with_keystream(key, data)
    return key.hex(), HEADER + _tag(key, body) + body


def unseal(key: str, sealed: bytes) -> bytes:
    if not sealed.startswith(HEADER):
        raise ValueError("the secrets file is damaged, or from another version of slurmgate")
    tag, body = sealed[len(HEADER) :][:TAG_BYTES], sealed[len(HEADER) + TAG_BYTES :]
    raw_key = bytes.fromhex(key)
    if tag != _tag(raw_key, body):
        raise ValueError("the secrets file is damaged, or the job's key does not open it")
    return _xor_with_keystream(raw_key, body)


def _xor_with_keystream(key: bytes, data: bytes) -> bytes:
    stream = shake_256(b"stream" + key).digest(len(data))
    return (int.from_bytes(data, "big") ^ int.from_bytes(stream, "big")).to_bytes(len(data), "big")


def _tag(key: bytes, body: bytes) -> bytes:
    return bytes(shake_256(b"tag" + key + body).digest(TAG_BYTES))
