"""Colour and other terminal codes, which nothing that reads a log sees."""

import re

LONGEST_STRING = 100_000

# ECMA-48 in its 7-bit form: the 8-bit one is not UTF-8. No code holds a line break, so lines keep their
# numbers, and a string that is never terminated loses only its opening.
_CSI = r"\[[0-?]*[ -/]*"
_STRING = rf"[\]PX^_][^\x07\x1b\r\n]{{0,{LONGEST_STRING}}}"  # OSC, DCS, SOS, PM and APC
_INTERMEDIATE = "[ -/]"  # nF, such as ESC ( B, has these; Fp, Fe and Fs, such as ESC 7, have none
_CODE = rf"\x1b(?:{_CSI}[@-~]?|{_STRING}(?:\x07|\x1b\\)|[0-~]|{_INTERMEDIATE}+[0-~])"
_SINGLES = "\x07\x0e\x0f"  # BEL, SO and SI; `tput sgr0` ends in SI under TERM=screen and linux
CHARACTERS = "\x1b" + _SINGLES

_IN_TEXT = re.compile(_CODE)
_IN_BYTES = re.compile(_CODE.encode())
_UNFINISHED = re.compile(rf"\x1b(?:{_CSI}|{_STRING}\x1b?|{_INTERMEDIATE}*)\Z".encode())


def plain_text(text: str) -> str:
    if "\x1b" in text:
        text = _IN_TEXT.sub("", text)
    for single in _SINGLES:
        if single in text:
            text = text.replace(single, "")
    return text


def plain_bytes(data: bytes) -> bytes:
    if b"\x1b" in data:
        data = _IN_BYTES.sub(b"", data)
    for single in _SINGLES.encode():
        if single in data:
            data = data.replace(bytes([single]), b"")
    return data


def split_unfinished(data: bytes) -> tuple[bytes, bytes]:
    """Parts off a code that the end of a read has cut, to go before the next read."""
    earliest = max(0, len(data) - LONGEST_STRING - 3)
    last = data.rfind(b"\x1b", earliest)
    if last < 0:
        return data, b""
    # The last ESC may be the first half of a string's terminator.
    for start in (data.rfind(b"\x1b", earliest, last), last):
        if start >= 0 and _UNFINISHED.match(data, start):
            return data[:start], data[start:]
    return data, b""
