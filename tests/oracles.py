"""The algorithms in plain Python, as literally as they can be written. Nothing here uses the package."""

import math
from collections import Counter


def dot(u, v):
    return sum(a * b for a, b in zip(u, v))


def svm(X, y, C, rho0, orders, held_out=(), weights=None):
    w, t = [0.0] * len(X[0]), 0
    for order in orders:
        for i in order:
            if i in held_out:
                continue
            r = rho0 / (1 + rho0 * t / C)
            cost = C if weights is None else C * weights[i]
            g = [wj - cost * y[i] * xj for wj, xj in zip(w, X[i])] if y[i] * dot(w, X[i]) <= 1 else w
            w = [wj - r * gj for wj, gj in zip(w, g)]
            t = t + 1
    return w


def kernel_perceptron(X, y, kernel, orders, held_out=()):
    """The last alpha, its average over all steps, and the mistakes in each epoch."""
    alpha, total, mistakes, steps = [0] * len(X), [0] * len(X), [], 0
    for order in orders:
        mistakes.append(0)
        for j in order:
            if j in held_out:
                continue
            if y[j] * sum(alpha[i] * y[i] * kernel(X[i], X[j]) for i in range(len(X)) if alpha[i]) <= 0:
                alpha[j] += 1
                mistakes[-1] += 1
            total, steps = [a + b for a, b in zip(total, alpha)], steps + 1
    return alpha, [value / steps for value in total], mistakes


def primal_perceptron(X, y, orders):
    w = [0.0] * len(X[0])
    for order in orders:
        for i in order:
            if y[i] * dot(w, X[i]) <= 0:
                w = [wj + y[i] * xj for wj, xj in zip(w, X[i])]
    return w


def rbf(gamma):
    return lambda u, v: math.exp(-gamma * sum((a - b) ** 2 for a, b in zip(u, v)))


def entropy(labels):
    return -sum(count / len(labels) * math.log2(count / len(labels)) for count in Counter(labels).values())


class Tie(Exception):
    pass


def id3(X, y, depth):
    """A label, or (feature, tree for 0, tree for 1). Raises Tie if two features share the best gain."""
    gains = {}
    for feature in range(len(X[0]) if depth and len(set(y)) > 1 else 0):
        sides = [[label for row, label in zip(X, y) if row[feature] == value] for value in (0, 1)]
        if all(sides):
            gains[feature] = entropy(y) - sum(len(side) / len(y) * entropy(side) for side in sides)
    if not gains:
        return min(set(y), key=lambda label: (-y.count(label), label))
    best = max(gains, key=gains.get)
    if sum(gain > gains[best] - 1e-9 for gain in gains.values()) > 1:
        raise Tie
    halves = [[(row, label) for row, label in zip(X, y) if row[best] == value] for value in (0, 1)]
    return best, *(id3([row for row, _ in half], [label for _, label in half], depth - 1) for half in halves)
