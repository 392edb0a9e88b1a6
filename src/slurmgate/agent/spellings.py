"""The ways in which a secret gets printed: as it is, line by line, quoted, escaped or encoded."""

from __future__ import annotations

import os
from _json import encode_basestring_ascii

SHORTEST_PART = 8  # a shorter line or encoding of a secret would match ordinary text
_URL_SAFE = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_.~"
_BASE64 = _URL_SAFE[:62] + b"+/"
_SHELL_SPECIAL = b" !\"#$&'()*,;<>?[\\]^`{|}"
_CONTROL_ESCAPES = {9: b"\\t", 10: b"\\n", 13: b"\\r"}


def spellings(value: str) -> set[bytes]:
    whole = os.fsencode(value)
    if not whole.strip():
        return set()
    lines = [line.strip() for line in whole.splitlines()]
    # Each line counts alone, since a rank prefix or a time stamp may come between two.
    parts = {whole.strip(), *(line for line in lines if len(line) >= SHORTEST_PART)}
    unix = whole.strip().replace(b"\r\n", b"\n")
    found = {unix, unix.replace(b"\n", b"\r\n"), b" ".join(whole.split())}
    for part in parts:
        found |= _quoted(part)
    if len(whole) >= SHORTEST_PART:
        found |= _base64(whole.strip())
    return found


def _quoted(raw: bytes) -> set[bytes]:
    if not raw.translate(None, _URL_SAFE):
        return {raw}
    as_json = encode_basestring_ascii(os.fsdecode(raw))[1:-1].encode()
    as_url = b"".join(bytes([byte]) if byte in _URL_SAFE else b"%%%02X" % byte for byte in raw)
    return {
        raw,
        raw.replace(b"'", b"'\\''"),  # set -x
        raw.replace(b"'", b"'\"'\"'"),  # shlex.quote
        _escaped(raw, b"\\'"),  # $'...', and Python's repr
        _escaped(raw, b"\\'", octal=True),  # $'...' in the C locale
        _escaped(raw, b"\\"),
        _escaped(raw, b'\\"'),  # JSON that keeps its Unicode
        _escaped(raw, b'\\"$`'),  # declare -p, export -p
        _escaped(raw, _SHELL_SPECIAL.replace(b"#", b"")),  # printf %q
        _escaped(raw, _SHELL_SPECIAL),
        as_json,
        as_json.replace(b"/", b"\\/"),
        as_url,
        as_url.replace(b"%2F", b"/"),
        as_url.replace(b"%20", b"+"),
    }


def _escaped(raw: bytes, special: bytes, octal: bool = False) -> bytes:
    def spell(byte: int) -> bytes:
        if byte in special:
            return bytes([92, byte])
        return _CONTROL_ESCAPES.get(byte) or (b"\\%03o" % byte if octal and byte > 126 else bytes([byte]))

    return b"".join(map(spell, raw))


def _base64(raw: bytes) -> set[bytes]:
    """The digits that `raw` alone decides, at each of the three places it can take in a longer text."""
    bits = f"{int.from_bytes(raw, 'big'):0{len(raw) * 8}b}"
    found = set()
    for skipped in (0, 2, 4):
        digits = bytes(_BASE64[int(bits[at : at + 6], 2)] for at in range(skipped, len(bits) - 5, 6))
        found |= {digits, digits.replace(b"+", b"-").replace(b"/", b"_")}
        if skipped == 0:  # the base64 command breaks its lines
            rows = (digits[at : at + 76] for at in range(0, len(digits), 76))
            found |= {row for row in rows if len(row) >= SHORTEST_PART}
    return found
