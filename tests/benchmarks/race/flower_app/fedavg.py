"""FedAvg's local work for logistic regression, in float32 throughout."""

import numpy as np


def train(weights, features, labels, server_round, rate, halving, epochs, batch, l2):
    """Minibatch SGD, whose rate has halved after `halving` rounds."""
    slopes, bias = weights[:-1].copy(), weights[-1]
    rate /= 1 + (server_round - 1) / halving
    random = np.random.default_rng(server_round)
    # The rows were shuffled once. Taking slices in a new order is faster than gathering rows.
    starts = random.permutation(range(0, len(labels), batch))
    for start in np.resize(starts, round(epochs * len(starts))):
        rows = features[start : start + batch]
        errors = 0.5 * np.tanh(0.5 * (rows @ slopes + bias)) + (0.5 - labels[start : start + batch])
        errors *= rate / batch
        slopes *= 1 - 2 * rate * l2
        slopes -= errors @ rows
        bias -= errors.sum()
    return np.append(slopes, bias)
