"""Writes scalars as a TensorBoard event file, so that the example needs no package."""

import socket
import struct
import time


def varint(number):
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def nested(field, data):
    return varint(field << 3 | 2) + varint(len(data)) + data


def checksum(data):
    """CRC-32C, masked as TFRecord does."""
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


class EventFile:
    def __init__(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        self._path = folder / f"events.out.tfevents.{int(time.time())}.{socket.gethostname()}"
        self._append(nested(3, b"brain.Event:2"))  # Event.file_version

    def add_scalar(self, tag, value, step):
        entry = nested(1, tag.encode()) + b"\x15" + struct.pack("<f", value)  # Value.tag and .simple_value
        self._append(b"\x10" + varint(step) + nested(5, nested(1, entry)))  # Event.step and .summary

    def _append(self, fields):
        event = b"\x09" + struct.pack("<d", time.time()) + fields  # Event.wall_time
        length = struct.pack("<Q", len(event))
        with self._path.open("ab") as file:
            file.write(length + checksum(length) + event + checksum(event))
