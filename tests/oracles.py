"""The algorithms in plain Python, as literally as they can be written. Nothing here uses the package."""

import math
from collections import Counter
from itertools import combinations


def dot(u, v):
    return sum(a * b for a, b in zip(u, v))


def svm(X, y, C, rho0, orders, held_out=(), weights=None, average=False):
    w, t, history = [0.0] * len(X[0]), 0, []
    for order in orders:
        for i in order:
            if i in held_out:
                continue
            r = rho0 / (1 + rho0 * t / C)
            cost = C if weights is None else C * weights[i]
            g = [wj - cost * y[i] * xj for wj, xj in zip(w, X[i])] if y[i] * dot(w, X[i]) <= 1 else w
            w = [wj - r * gj for wj, gj in zip(w, g)]
            t = t + 1
            history.append(w)
    return second_half_mean(history) if average and history else w


def second_half_mean(history):
    half = history[len(history) // 2 :]
    return [sum(values) / len(half) for values in zip(*half)]


def kernel_svm(X, y, kernel, C, rho0, orders, held_out=(), weights=None, average=False):
    """The coefficients a of w = sum(a[i] * phi(X[i]))."""
    a, history, K = [0.0] * len(X), [], [[kernel(u, v) for v in X] for u in X]
    for i in (i for order in orders for i in order if i not in held_out):
        r = rho0 / (1 + rho0 * len(history) / C)
        misses = y[i] * dot(a, K[i]) <= 1
        a = [(1 - r) * value for value in a]
        a[i] += r * C * y[i] * (1 if weights is None else weights[i]) if misses else 0
        history.append(a)
    return second_half_mean(history) if average else a


def vote(margins, classes):
    """From the margins of the pairs (0, 1), (0, 2)..., each positive for its later class."""
    votes, sums = [0] * classes, [0.0] * classes
    for margin, (one, other) in zip(margins, combinations(range(classes), 2)):
        votes[other if margin > 0 else one] += 1
        sums[other] += margin
        sums[one] -= margin
    return [count + total / (3 * (abs(total) + 1)) for count, total in zip(votes, sums)]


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
