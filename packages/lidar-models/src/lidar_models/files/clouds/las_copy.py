"""Labelled copies of LAS and LAZ files. All bytes around the points are kept, since laspy's writer alters metadata."""

import itertools
import shutil
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from lidar_models.files.clouds import las
from lidar_models.files.clouds.columns import Hints
from lidar_models.files.clouds.fields import does_not_fit
from lidar_models.files.clouds.las_records import (
    COPC,
    DESCRIPTOR,
    EVLRS_AT,
    EXTRA_BYTES,
    LASZIP,
    POINT_SIZE,
    POINTS_AT,
    VLR,
    WAVEFORMS_AT,
    LasFile,
    kind_of,
)

CHUNK = 1_000_000  # points
UNTYPED, INT32, DECLARES_RANGE = 0, 6, 0b110  # in the descriptor of an extra field
COPC_ENTRY = np.dtype([("key", "<i4", 4), ("offset", "<u8"), ("size", "<i4"), ("points", "<i4")])


def check_field(source: Path, field: str, values: np.ndarray) -> None:
    with las.opened(source) as reader:
        _check(reader.header, field, values)


def _check(header: Any, field: str, values: np.ndarray) -> None:
    point_format = las.full_format(header)
    if field.lower() in ("x", "y", "z") or len(field.encode()) > 32:
        raise ValueError(f"labels cannot go in {field}; name a --field of up to 32 letters that is no coordinate")
    if field in point_format.dimension_names:
        dimension = point_format.dimension_by_name(field)
        if dimension.num_elements > 1 or (dimension.is_scaled and (dimension.scales != 1 or dimension.offsets != 0)):
            raise does_not_fit(values[0], field, "is scaled, or has several values for each point")
        if (lost := (values < dimension.min) | (values > dimension.max)).any():
            cause = f"holds {dimension.min} to {dimension.max} in point format {point_format.id}"
            raise does_not_fit(values[lost][0], field, cause)


def write(source: Path, target: Path, field: str, values: np.ndarray, hints: Hints) -> None:
    import lazrs

    with las.opened(source) as reader, LasFile(source) as file, target.open("w+b") as copy:
        header, old_format = reader.header, las.full_format(reader.header)
        _check(header, field, np.unique(values))
        head, records, padding = file.read_records()
        records = [_with_content(record, record[VLR.size :]) for record in records]  # the last may overstate its length
        added = 0 if field in old_format.dimension_names else 4
        if added or field in old_format.extra_dimension_names:
            records = _described(records, old_format, field)
        laszip = None
        if header.are_points_compressed:
            extra_bytes = old_format.num_extra_bytes + added
            laszip = lazrs.LazVlr.new_for_compression(old_format.id, extra_bytes, _is_copc(records))
            content = laszip.record_data()
            records = [_with_content(record, content) if kind_of(record) == LASZIP else record for record in records]
        struct.pack_into("<II", head, POINTS_AT, len(head) + sum(map(len, records)) + len(padding), len(records))
        struct.pack_into("<H", head, POINT_SIZE, old_format.size + added)
        copy.writelines([head, *records, padding])

        # A COPC's chunks are the nodes of its octree, so they keep their points.
        old_chunks = las.laz_chunks(source, header) if _is_copc(records) else []
        counts = [count for count, _ in old_chunks] or [CHUNK] * -(-len(values) // CHUNK)
        chunks = _labelled(reader, old_format, counts, field, values)
        start = copy.tell()
        if laszip is None:
            copy.writelines(chunk.data for chunk in chunks)
        else:
            _compress(chunks, copy, laszip, are_nodes=bool(old_chunks))

        # Waveforms and extended records follow the points, and the header points to them.
        pointers = las.after_points(header)
        shift = copy.seek(0, 2) - file.seek(min(pointers.values(), default=file.size))
        shutil.copyfileobj(file, copy)
        for name, place in ("waveforms", WAVEFORMS_AT), ("evlrs", EVLRS_AT):
            if name in pointers:
                copy.seek(place)
                copy.write(struct.pack("<Q", pointers[name] + shift))
        if old_chunks:
            copy.seek(start)
            new_chunks = lazrs.read_chunk_table(copy, laszip)
            moves = zip(_places(header.offset_to_point_data, old_chunks), _places(start, new_chunks), strict=False)
            _move_copc_index(copy, len(head) + VLR.size, shift, {old: new for (old, _), new in moves})


def _is_copc(records: list[bytes]) -> bool:
    return bool(records) and kind_of(records[0]) == COPC


def _with_content(record: bytes, content: bytes) -> bytes:
    return record[:20] + struct.pack("<H", len(content)) + record[22 : VLR.size] + content


def _described(records: list[bytes], point_format: Any, field: str) -> list[bytes]:
    """The records, with one that describes all extra fields, as the format demands, and `field` among them."""
    old = [record for record in records if kind_of(record) == EXTRA_BYTES]
    content, descriptors = b"".join(record[VLR.size :] for record in old), []
    for number, dimension in enumerate(point_format.extra_dimensions):
        descriptor = bytearray(content[number * DESCRIPTOR.size : (number + 1) * DESCRIPTOR.size])
        if dimension.name == las.UNDESCRIBED and dimension.description == "Un-registered ExtraBytes":
            descriptor = bytearray(DESCRIPTOR.pack(UNTYPED, dimension.num_elements, dimension.name.encode(), b""))
        elif dimension.name == field and descriptor[2] != UNTYPED:
            descriptor[3] &= ~DECLARES_RANGE  # which was that of the old values
        descriptors.append(bytes(descriptor))
    if field not in point_format.dimension_names:
        descriptors.append(DESCRIPTOR.pack(INT32, 0, field.encode(), b"predicted class"))
    merged = _with_content(old[0] if old else VLR.pack(*EXTRA_BYTES, 0, b"Extra bytes"), b"".join(descriptors))
    at = records.index(old[0]) if old else len(records)
    return [*records[:at], merged, *(record for record in records[at:] if record not in old)]


def _labelled(
    reader: Any, point_format: Any, counts: list[int], field: str, values: np.ndarray
) -> Iterator[np.ndarray]:
    """The bytes of the points, `counts` at a time."""
    import laspy

    for start, count in zip(itertools.accumulate(counts, initial=0), counts, strict=False):
        rows, labels = reader.read_points(count).array.view(point_format.dtype()), values[start : start + count]
        parts = [rows]
        if field in point_format.dimension_names:
            laspy.PackedPointRecord(rows, point_format)[field] = labels
        else:
            parts.append(labels.astype("<i4"))
        yield np.hstack([part.view(np.uint8).reshape(len(rows), part.itemsize) for part in parts]).ravel()


def _compress(chunks: Iterator[np.ndarray], file: BinaryIO, laszip: Any, *, are_nodes: bool) -> None:
    import lazrs

    is_threaded = las.may_use_threads() and not are_nodes
    compressor = (lazrs.ParLasZipCompressor if is_threaded else lazrs.LasZipCompressor)(file, laszip)
    for number, chunk in enumerate(chunks):
        if are_nodes and number:
            compressor.finish_current_chunk()
        compressor.compress_many(chunk)
    compressor.done()


def _places(start: int, chunks: list[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """Each chunk's offset and size. The first follows the offset of their table."""
    sizes = [size for _, size in chunks]
    return zip(itertools.accumulate(sizes, initial=start + 8), sizes, strict=False)


def _move_copc_index(file: BinaryIO, info: int, shift: int, moves: dict[int, tuple[int, int]]) -> None:
    """Point the octree's pages, which have moved by `shift`, to each other and to the new chunks."""
    file.seek(info + 40)
    root, size = struct.unpack("<QQ", file.read(16))
    file.seek(info + 40)
    file.write(struct.pack("<Q", root + shift))
    pages, seen = [(root + shift, size)], set()
    for offset, size in pages:
        if offset in seen or not 0 < offset <= file.seek(0, 2) - size:
            raise ValueError("its COPC index is damaged")
        seen.add(file.seek(offset))
        entries = np.frombuffer(file.read(size), COPC_ENTRY).copy()
        for entry in entries:
            if entry["points"] == -1:
                entry["offset"] = int(entry["offset"]) + shift
                pages.append((int(entry["offset"]), int(entry["size"])))
            elif entry["points"]:
                if int(entry["offset"]) not in moves:
                    raise ValueError("its COPC index is damaged")
                entry["offset"], entry["size"] = moves[int(entry["offset"])]
        file.seek(offset)
        file.write(entries.tobytes())
