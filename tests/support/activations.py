"""The activations that models use, as float64 functions."""

import numpy as np


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def hard_sigmoid(x, alpha=1 / 6):
    return np.clip(alpha * x + 0.5, 0, 1)


def leaky_relu(alpha):
    return lambda x: np.where(x < 0, alpha * x, x)


FUNCTIONS = {
    "LeakyRelu 0.01": leaky_relu(0.01),
    "LeakyRelu 0.2": leaky_relu(0.2),
    "LeakyRelu -3": leaky_relu(-3),
    "Sigmoid": sigmoid,
    "Tanh": np.tanh,
    "HardSigmoid 1/6": hard_sigmoid,
    "HardSigmoid 0.2": lambda x: hard_sigmoid(x, 0.2),
    "HardSwish": lambda x: x * hard_sigmoid(x),
    "SiLU": lambda x: x * sigmoid(x),
    "Mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
    "2 Sigmoid - 0.7": lambda x: 2 * sigmoid(x) - 0.7,
}
