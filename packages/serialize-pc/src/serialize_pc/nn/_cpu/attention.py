"""Patch attention on the CPU. Only a tile of each attention matrix exists at a time.

A thread takes one head of one span: a patch, with its cloud's short tail if that borrows from it. So no two threads
touch one gradient. Each lane of a vector is a query, so the softmax needs no sums across lanes. Scores are in base 2.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from serialize_pc._launch import helper, take_next, thread_count, threaded
from serialize_pc.nn._cpu.products import (
    QUERIES,
    add_product,
    add_row_product,
    add_tall_product,
    scale_by_product,
    scaled_sum,
    store_power_of_two,
    store_product,
)
from serialize_pc.nn._reference import LOG2_E

KEYS = 64  # in a tile, which then stays in the first-level cache
LARGEST_SUM = 2.0**60


def attend(qkv: Tensor, order: Tensor, spans: Tensor, size: int, scale: float) -> tuple[Tensor, Tensor]:
    count, _, heads, width = qkv.shape
    out, log_sums = qkv.new_empty(count, heads, width), qkv.new_empty(heads, count)
    _launch(_attend, size, scale, qkv, order, spans, out, log_sums)
    return out, log_sums


def attend_backward(
    grad: Tensor, out: Tensor, log_sums: Tensor, qkv: Tensor, order: Tensor, spans: Tensor, size: int, scale: float
) -> Tensor:
    grad_qkv = torch.from_numpy(np.zeros(qkv.shape, np.float32))  # on huge pages, which are quicker to touch
    _launch(_attend_backward, size, scale, qkv, order, spans, out, log_sums, grad, grad_qkv)
    return grad_qkv


def _launch(kernel: Any, size: int, scale: float, qkv: Tensor, order: Tensor, spans: Tensor, *others: Tensor) -> None:
    """Each thread gets scratch, in whole tiles: with a row for each point of a patch, and a lane for each query."""
    parts, width = min(thread_count(), len(spans) * qkv.shape[2]), qkv.shape[3]
    by_row = qkv.new_zeros(parts, 7, size + KEYS + QUERIES, width)
    by_lane = qkv.new_zeros(parts, 5, max(KEYS, width), QUERIES)
    kernel(parts, np.zeros(1, np.int64), by_row, by_lane, size, scale, qkv, order, spans, *others)


@helper
def _gather(into: Any, source: Any, rows: Any, factor: float) -> None:
    for place in range(len(rows)):
        scaled_sum(into[place], source[rows[place]], factor, None)


@helper
def _scatter_add(into: Any, source: Any, rows: Any, factor: float) -> None:
    for place in range(len(rows)):
        scaled_sum(into[rows[place]], source[place], factor, into[rows[place]])


@helper
def _transpose(into: Any, source: Any) -> None:
    for row in range(len(into)):
        for column in range(into.shape[1]):
            into[row, column] = source[column, row]


@helper
def _fill(rows: Any, value: float) -> None:
    for row in range(len(rows)):
        for column in range(rows.shape[1]):
            rows[row, column] = value


@helper
def _negative_dots(into: Any, left: Any, right: Any) -> None:
    for row in range(len(into)):
        total = np.float32(0)
        for channel in range(left.shape[1]):
            total -= left[row, channel] * right[row, channel]
        into[row] = total


@threaded
def _attend(
    part: int, parts: int, next_job: Any, by_row: Any, by_lane: Any, size: int, scale: float, qkv: Any, order: Any,
    spans: Any, out: Any, log_sums: Any,
) -> None:  # fmt: skip
    heads, width = qkv.shape[2:]
    queries, keys, values, results = by_row[part, 0], by_row[part, 1], by_row[part, 2], by_row[part, 3, :QUERIES]
    lanes, mixed, weights = by_lane[part, 0, :width], by_lane[part, 1, :width], by_lane[part, 2, :KEYS]
    shifts, sums, ones = by_lane[part, 3, :1], by_lane[part, 4, :1], by_row[part, 4, :KEYS].T[:1]
    _fill(ones, 1)
    while True:
        job = take_next(next_job)
        if job >= len(spans) * heads:
            return
        head, start, stop = job % heads, spans[job // heads, 0], spans[job // heads, 1]
        for first in range(start, stop, size):
            end = min(first + size, stop)
            origin = max(start, end - size)  # before `first`, if the patch borrows
            rows = order[origin:end]
            _gather(queries, qkv[:, 0, head], rows, scale * LOG2_E)
            _gather(keys, qkv[:, 1, head], rows, 1)
            _gather(values, qkv[:, 2, head], rows, 1)
            for block in range(first - origin, len(rows), QUERIES):
                count = min(QUERIES, len(rows) - block)
                _transpose(lanes, queries[block:])
                # Measuring from a query's score with its own key saves finding the largest, and cannot underflow.
                _negative_dots(shifts[0], queries[block:], keys[block:])
                for attempt in range(2):
                    _mix(mixed, sums, weights, keys, values, len(rows), lanes, shifts, ones)
                    overflowed = False
                    for lane in range(count):
                        overflowed |= sums[0, lane] > LARGEST_SUM
                    if attempt or not overflowed:
                        break
                    _shift_by_largest(shifts, sums, weights, keys, len(rows), lanes)
                _transpose(results, mixed)
                for lane in range(count):
                    scaled_sum(out[rows[block + lane], head], results[lane], 1 / sums[0, lane], None)
                for lane in range(count):
                    log_sums[head, origin + block + lane] = np.log2(sums[0, lane]) - shifts[0, lane]


@helper
def _mix(
    mixed: Any, sums: Any, weights: Any, keys: Any, values: Any, count: int, lanes: Any, shifts: Any, ones: Any
) -> None:
    """The weighted sums of the values, and the sums of the weights."""
    _fill(mixed, 0)
    _fill(sums, 0)
    for key in range(0, count, KEYS):
        real = min(KEYS, count - key)
        store_power_of_two(weights, keys[key:], lanes, shifts)
        add_product(mixed, values[key : key + real].T, weights, mixed)
        add_row_product(sums, ones[:, :real], weights, sums)


@helper
def _shift_by_largest(shifts: Any, zeros: Any, scores: Any, keys: Any, count: int, lanes: Any) -> None:
    _fill(zeros, 0)
    for key in range(0, count, KEYS):
        store_product(scores, keys[key:], lanes, zeros)
        for row in range(min(KEYS, count - key)):
            for lane in range(QUERIES):
                shifts[0, lane] = min(shifts[0, lane], -scores[row, lane])


@threaded
def _attend_backward(
    part: int, parts: int, next_job: Any, by_row: Any, by_lane: Any, size: int, scale: float, qkv: Any, order: Any,
    spans: Any, out: Any, log_sums: Any, grad: Any, grad_qkv: Any,
) -> None:  # fmt: skip
    heads, width = qkv.shape[2:]
    queries, keys, values, grads = by_row[part, 0], by_row[part, 1], by_row[part, 2], by_row[part, 3]
    results, grad_keys, grad_values = by_row[part, 4], by_row[part, 5], by_row[part, 6]
    lanes, grad_lanes, grad_queries = by_lane[part, 0, :width], by_lane[part, 1, :width], by_lane[part, 2, :width]
    weights, shifts, means = by_lane[part, 3, :KEYS], by_lane[part, 4, :1], by_lane[part, 4, 1:2]
    while True:
        job = take_next(next_job)
        if job >= len(spans) * heads:
            return
        head, start, stop = job % heads, spans[job // heads, 0], spans[job // heads, 1]
        for first in range(start, stop, size):
            end = min(first + size, stop)
            origin = max(start, end - size)
            rows = order[origin:end]
            _gather(queries, qkv[:, 0, head], rows, scale * LOG2_E)
            _gather(keys, qkv[:, 1, head], rows, 1)
            _gather(values, qkv[:, 2, head], rows, 1)
            _gather(grads, grad[:, head], rows, 1)
            _gather(results, out[:, head], rows, 1)
            _fill(grad_keys, 0)
            _fill(grad_values, 0)
            for block in range(first - origin, len(rows), QUERIES):
                count = min(QUERIES, len(rows) - block)
                _transpose(lanes, queries[block:])
                _transpose(grad_lanes, grads[block:])
                _fill(grad_queries, 0)
                _negative_dots(means[0], grads[block:], results[block:])
                for lane in range(count):
                    shifts[0, lane] = -log_sums[head, origin + block + lane]
                for key in range(0, len(rows), KEYS):
                    value_sums, key_sums = grad_values[key : key + KEYS], grad_keys[key : key + KEYS]
                    store_power_of_two(weights, keys[key:], lanes, shifts)
                    add_tall_product(value_sums, weights[:, :count], grads[block:], value_sums)
                    scale_by_product(weights, values[key:], grad_lanes, means)  # now the scores' gradients
                    add_tall_product(key_sums, weights[:, :count], queries[block:], key_sums)
                    add_product(grad_queries, keys[key : min(key + KEYS, len(rows))].T, weights, grad_queries)
                _transpose(results[block : block + QUERIES], grad_queries)
            _scatter_add(grad_qkv[:, 0, head], results[first - origin :], rows[first - origin :], scale)
            _scatter_add(grad_qkv[:, 1, head], grad_keys, rows, 1 / LOG2_E)
            _scatter_add(grad_qkv[:, 2, head], grad_values, rows, 1)
