"""FL-MSCM on whole arrays, in the paper's notation: the reference implementation."""

import numpy as np
from scipy import ndimage
from skimage.filters import threshold_otsu


def compute_dense_firing_map(image, f=0.2, delta=0.02):
    S = image.astype(np.float32) - np.float32(image.min())
    S = (S / (S.max() or 1)).astype(float)
    beta = 1 / (1 + np.exp(-np.hypot(*np.gradient(S))))
    h = (S.max() - S.min()) / (1 - f) + S.max() * (1 + beta)
    N = (S.max() - threshold_otsu(S) / (1 - f)) / delta + 1
    U, Y, E = np.zeros_like(S), np.zeros(S.shape, bool), np.ones_like(S)
    firing_map, n = np.zeros(S.shape, int), 0
    while n <= N and n < 49:  # not in the paper: the threshold must stay above 0
        n += 1
        E = E - delta + h * Y
        while True:
            previous_Y = Y
            L = ndimage.gaussian_filter(Y, 1, radius=3, mode="constant", output=float)
            U = f * U + S * (1 + beta * L)
            Y = U > E
            if np.array_equal(previous_Y, Y):
                break
        firing_map += n * Y
    return firing_map
