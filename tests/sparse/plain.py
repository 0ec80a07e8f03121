"""A table as a plain dictionary, one id at a time, and ways to compare a real one with it."""

import copy
from dataclasses import dataclass

import numpy as np

F = np.float32


@dataclass
class Row:
    values: np.ndarray
    count: int = 0
    unseen_days: int = 0
    admitted: bool = False


def contents(table):
    """Everything about every row, by id, without changing any."""
    store = table._store
    return as_dictionary(store.read(np.arange(store.size)))


def as_dictionary(rows):
    columns = rows.counts.tolist(), rows.unseen_days.tolist(), rows.admitted.tolist(), rows.values.tolist()
    return dict(zip(rows.ids.tolist(), zip(*columns, strict=True), strict=True))


class PlainTable:
    def __init__(self, dim, optimizer, rate, first_value, min_count, sync):
        self.dim, self.optimizer, self.min_count, self.sync = dim, optimizer, min_count, sync
        state = {"sgd": [rate], "adam": [0] * 2 * dim + [0.9, 0.999, rate]}.get(optimizer, [])
        self.first = np.array([first_value] * dim + state, F)
        self.rows, self.held, self.marked, self.global_rate = {}, {}, set(), F(1)

    def contents(self):
        return {
            key: (row.count, row.unseen_days, row.admitted, row.values.tolist())
            for key, row in self.rows.items()
        }

    def copy(self):
        """As a native load gives it back."""
        other = copy.deepcopy(self)
        other.held, other.marked = {}, set()
        return other

    def _row(self, key):
        return self.rows.setdefault(key, Row(np.zeros_like(self.first)))

    def pull(self, ids, training):
        for key in ids:
            row = self._row(key)
            if training:
                row.count, row.unseen_days = row.count + 1, 0
                if not row.admitted and row.count >= self.min_count:
                    row.admitted, row.values = True, self.first.copy()
                if row.admitted:
                    self.marked.add(key)
        return [self.rows[key].values[: self.dim].tolist() for key in ids]

    def push(self, ids, gradients):
        merged = {}
        for key, gradient in zip(ids, gradients, strict=True):
            merged[key] = merged[key] + gradient if key in merged and self.optimizer != "assign" else gradient
        for key, gradient in merged.items():
            if self.sync:
                self.held.setdefault(key, []).append(gradient)
            else:
                self._step(key, gradient)

    def push_param(self, ids, values):
        for key, value in zip(ids, values, strict=True):
            row = self._row(key)
            if not row.admitted:
                row.admitted, row.values = True, self.first.copy()
            row.values[: self.dim] = value
            self.marked.add(key)

    def pour(self):
        for key, gradients in self.held.items():
            self._step(key, sum(gradients) * (F(1) / F(len(gradients))))
        self.held = {}

    def set_global_lr(self, rate):
        self.global_rate = F(rate)

    def shrink(self, threshold):
        for key, row in list(self.rows.items()):
            row.unseen_days += 1
            if row.unseen_days >= threshold:
                del self.rows[key]
                self.held.pop(key, None)
                self.marked.discard(key)

    def clear(self):
        self.rows, self.held, self.marked = {}, {}, set()

    def _step(self, key, g):
        row, dim = self.rows[key], self.dim
        if not row.admitted:
            return
        self.marked.add(key)
        p, rate = row.values[:dim], self.global_rate * row.values[-1]
        if self.optimizer == "sgd":
            p -= g * rate
        elif self.optimizer == "adam":
            m, v, powers = row.values[dim : 2 * dim], row.values[2 * dim : 3 * dim], row.values[-3:-1]
            b1, b2 = F(0.9), F(0.999)
            powers *= np.array([b1, b2])
            q = np.sqrt(1 - powers[1])
            m[:] = m * b1 + g * (1 - b1)
            v[:] = v * b2 + (g * g) * (1 - b2)
            p -= (m / (np.sqrt(v) + F(1e-8) * q)) * (rate * (q / (1 - powers[0])))
        else:
            p[:] = g if self.optimizer == "assign" else p + g
