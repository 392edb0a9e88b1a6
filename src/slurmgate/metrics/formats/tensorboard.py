"""The scalars in a TensorBoard event file, which is a series of checksummed protocol buffers."""

import os
import struct
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from slurmgate.metrics.formats import Format
from slurmgate.metrics.values import CutOff, InvalidResult, make_metric
from slurmgate.model.record import Metric

MAX_RECORD = 2**22  # larger ones hold images and graphs
_SMALL_RECORD = 256  # its checksum is tested even if it shows no scalar, since damage may have hidden one

# Field numbers in event.proto, summary.proto and tensor.proto.
_STEP, _SUMMARY = 2, 5
_VALUE, _TAG, _SIMPLE_VALUE, _TENSOR = 1, 1, 2, 8
_DTYPE, _SHAPE, _CONTENT, _DIMENSION, _SIZE = 1, 2, 4, 2, 1
# For each type: how its raw bytes are laid out, and the field that holds it otherwise.
_BFLOAT16 = 14
_DTYPES = {1: ("<f", 5), 2: ("<d", 6), 3: ("<i", 7), 9: ("<q", 10), 19: ("<e", 13), _BFLOAT16: ("<H", 13)}

Field = int | bytes


def _parse(path: Path) -> Iterator[Metric]:
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        if not size:
            raise CutOff("it is empty")
        # A killed job leaves a last record that is short, or that the file system filled with zeros.
        whole = 0
        while len(head := file.read(12)) == 12 and any(head):
            start = file.tell() - 12
            length, checksum = struct.unpack("<QI", head)
            if checksum != _checksum(head[:8]):
                raise InvalidResult(f"damaged at byte {start}" if start else "not a TensorBoard event file")
            end = start + 16 + length
            if end > size:
                break
            if length > MAX_RECORD:
                whole = file.seek(end)
                continue
            event, checksum = file.read(length), int.from_bytes(file.read(4), "little")
            try:
                metrics = list(_scalars(event))
            except (IndexError, TypeError, ValueError, struct.error):
                metrics = None
            if metrics is None or ((metrics or length <= _SMALL_RECORD) and checksum != _checksum(event)):
                if end == size or checksum == 0:
                    break
                raise InvalidResult(f"damaged at byte {start}")
            yield from metrics
            whole = end
        if whole < size:
            raise CutOff(f"the record at byte {whole} is cut off")


def _scalars(event: bytes) -> Iterator[Metric]:
    fields = dict(_fields(event))
    step = _signed(int(fields.get(_STEP, 0)))
    for number, entry in _fields(fields.get(_SUMMARY, b"")):
        parts = dict(_fields(entry)) if number == _VALUE else {}
        tag = _bytes(parts.get(_TAG, b"")).decode("utf-8", "replace")
        if _SIMPLE_VALUE in parts:
            value: float | None = _unpack("<f", _bytes(parts[_SIMPLE_VALUE]))
        else:
            value = _single_value(dict(_fields(parts.get(_TENSOR, b""))))
        if value is not None and not tag.startswith("_hparams_/"):
            yield make_metric(tag, value, None, {"step": step})


def _single_value(tensor: dict[int, Field]) -> float | None:
    dtype = int(tensor.get(_DTYPE, 0))
    dimensions = (part for number, part in _fields(tensor.get(_SHAPE, b"")) if number == _DIMENSION)
    if dtype not in _DTYPES or any(dict(_fields(part)).get(_SIZE) != 1 for part in dimensions):
        return None
    layout, field = _DTYPES[dtype]
    size = struct.calcsize(layout)
    raw = tensor.get(_CONTENT) or tensor.get(field, bytes(size))
    if not tensor.get(_CONTENT) and layout not in ("<f", "<d"):  # a varint, packed or not
        bits = raw if isinstance(raw, int) else _varint(raw, 0)[0]
        if size == 2 and bits > 0xFFFF:  # PyTorch stores half precision as the bits of a float32
            return _unpack("<f", bits.to_bytes(10, "little")[:4])
        raw = bits.to_bytes(10, "little")[:size]
    return _unpack("<f", b"\0\0" + _bytes(raw)) if dtype == _BFLOAT16 else _unpack(layout, _bytes(raw))


def _unpack(layout: str, raw: bytes) -> float:
    value: float = struct.unpack(layout, raw)[0]
    if layout == "<f" and abs(value) < 1e38:
        short = float(f"{value:.7g}")  # so that a logged 0.1 meets `max: 0.1`
        return short if struct.pack(layout, short) == raw else value
    return value


def _fields(message: Field) -> Iterator[tuple[int, Field]]:
    data, at = _bytes(message), 0
    while at < len(data):
        key, at = _varint(data, at)
        if key & 7 == 0:
            number, at = _varint(data, at)
            yield key >> 3, number
            continue
        length, at = _varint(data, at) if key & 7 == 2 else (8 if key & 7 == 1 else 4, at)
        if key & 7 not in (1, 2, 5) or at + length > len(data):
            raise ValueError("not a protocol buffer")
        yield key >> 3, data[at : at + length]
        at += length


def _varint(data: bytes, at: int) -> tuple[int, int]:
    number = 0
    for shift in range(0, 70, 7):
        number |= (data[at] & 0x7F) << shift
        at += 1
        if data[at - 1] < 0x80:
            return number, at
    raise ValueError("a varint without an end")


def _bytes(field: Field) -> bytes:
    if isinstance(field, int):
        raise TypeError("a number in place of bytes")
    return field


def _signed(number: int) -> int:
    return number - 2**64 if number >= 2**63 else number


def _checksum(data: bytes) -> int:
    """CRC-32C, rotated and offset as TFRecord does."""
    table, crc = _crc_table(), 0xFFFFFFFF
    for byte in data:
        crc = table[(crc ^ byte) & 0xFF] ^ (crc >> 8)
    crc ^= 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


@cache
def _crc_table() -> list[int]:
    table = list(range(256))
    for _ in range(8):
        table = [crc >> 1 ^ (0x82F63B78 if crc & 1 else 0) for crc in table]
    return table


FORMAT = Format(_parse, same_names=False)
