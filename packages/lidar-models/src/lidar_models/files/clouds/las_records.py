"""The bytes before a LAS file's points: its header and variable-length records."""

import io
import struct
from pathlib import Path

# Places in the header.
MINOR_VERSION, HEADER_SIZE, POINTS_AT, POINT_SIZE, WAVEFORMS_AT, EVLRS_AT = 25, 94, 96, 105, 227, 235
VLR = struct.Struct("<2x16sHH32s")  # user, record id, length, description
EXTENDED_VLR = struct.Struct("<20xQ32x")  # length
DESCRIPTOR = struct.Struct("<2xBB32s124x32s")  # of an extra field: type, options, name, description
EXTRA_BYTES, LASZIP, COPC = (b"LASF_Spec", 4), (b"laszip encoded", 22204), (b"copc", 1)
_TO_ASCII = bytes(range(128)) + b"?" * 128


class LasFile(io.BufferedReader):
    """A file made safe for laspy, which trusts its counts of records and fails on names that are not UTF-8."""

    def __init__(self, path: Path) -> None:
        super().__init__(io.FileIO(path))
        self.size, self.shown = path.stat().st_size, b""

    def read_records(self) -> tuple[bytearray, list[bytes], bytes]:
        """The header, each record, and any padding, as they are stored."""
        self.seek(0)
        head = super().read(EVLRS_AT + 12).ljust(EVLRS_AT + 12, b"\0")
        if not head.startswith(b"LASF"):
            raise ValueError("not a LAS or LAZ file, as it does not start with LASF")
        size, start, count = struct.unpack_from("<HII", head, HEADER_SIZE)
        at, extended = struct.unpack_from("<QI", head, EVLRS_AT) if head[MINOR_VERSION] >= 4 else (0, 0)
        while extended and at + EXTENDED_VLR.size <= self.size:
            self.seek(at)
            at += EXTENDED_VLR.size + EXTENDED_VLR.unpack(super().read(EXTENDED_VLR.size))[0]
            extended -= at <= self.size
        self.seek(0)
        content, records, at = super().read(min(start, self.size)), list[bytes](), size
        while len(records) < count and at + VLR.size <= len(content):
            records.append(content[at : at + VLR.size + VLR.unpack_from(content, at)[2]])
            at += len(records[-1])
        if extended or len(records) < count or not WAVEFORMS_AT <= size <= start <= self.size:
            raise ValueError("its header promises more records than it holds; the file may be cut off")
        self.shown = b"".join([content[:size], *map(_decodable, records), content[at:]])
        self.seek(0)
        return bytearray(content[:size]), records, content[at:]

    def read(self, size: int | None = -1) -> bytes:
        at, content = self.tell(), super().read(size)
        shown = self.shown[at : at + len(content)]
        return shown + content[len(shown) :]


def kind_of(record: bytes) -> tuple[bytes, int]:
    user, number, _, _ = VLR.unpack_from(record)
    return user.partition(b"\0")[0], number


def _decodable(record: bytes) -> bytes:
    descriptors = range(VLR.size, len(record), DESCRIPTOR.size) if kind_of(record) == EXTRA_BYTES else ()
    changed = bytearray(record)
    for text in slice(2, 18), *(slice(at + place, at + place + 32) for at in descriptors for place in (4, 160)):
        if "\ufffd" in record[text].decode(errors="replace"):
            changed[text] = record[text].translate(_TO_ASCII)
    return bytes(changed)
