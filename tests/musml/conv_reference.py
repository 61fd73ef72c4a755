"""The convolutional network written out slowly, in the textbook's order. It is analytic between its kinks."""

import itertools

import numpy as np

OFFSETS = list(itertools.product(range(3), repeat=2))


def block(A, filters, bias, scale, shift, counted):
    """The output, and the map from a gradient in it to those in A and in the weights."""
    height, width = A.shape[1:3]
    padded = np.zeros((len(A), height + 2, width + 2, A.shape[3]), complex)
    padded[:, 1:-1, 1:-1] = A
    views = [np.s_[:, i : i + height, j : j + width] for i, j in OFFSETS]
    Z = sum(padded[view] @ matrix for view, matrix in zip(views, filters, strict=True)) + bias
    share = counted[:, None, None, None] / (counted.sum() * height * width)
    centred = Z - total(share * Z)
    spread = np.sqrt(total(share * centred**2) + 1e-5)
    normal = centred / spread
    active = (scale * normal + shift).real > 0
    rectified = (scale * normal + shift) * active
    corners = [np.s_[:, i : height // 2 * 2 : 2, j : width // 2 * 2 : 2] for i in (0, 1) for j in (0, 1)]
    best = np.argmax([rectified[corner].real for corner in corners], axis=0)

    def back(D):
        full = np.zeros(Z.shape, complex)
        for place, corner in enumerate(corners):
            full[corner] = D * (best == place) * active[corner]
        of_normal = scale * full
        of_Z = (of_normal - share * (total(of_normal) + normal * total(of_normal * normal))) / spread
        of_padded = np.zeros(padded.shape, complex)
        for view, matrix in zip(views, filters, strict=True):
            of_padded[view] += of_Z @ matrix.T
        of_filters = [np.einsum("nijc,nijd->cd", padded[view], of_Z).ravel() for view in views]
        return of_padded[:, 1:-1, 1:-1], [*of_filters, total(of_Z), total(full * normal), total(full)]

    return np.choose(best, [rectified[corner] for corner in corners]), back


def total(images):
    return images.sum(axis=(0, 1, 2))


def forward(model, w, X, n_support, n_classes):
    """The outputs for images of which the last are the support set, and the map to the gradient in w."""
    A = X.reshape(*X.shape[:3], -1)
    counted = (np.arange(len(X)) >= len(X) - n_support) | (model.statistics == "episode")
    backs = []
    for _ in range(model.blocks):
        filters, vectors, w = np.split(w, np.cumsum([9 * A.shape[-1] * model.width, 3 * model.width]))
        A, back = block(A, filters.reshape(9, -1, model.width), *vectors.reshape(3, -1), counted)
        backs.append(back)
    rows = np.column_stack([A.reshape(len(A), -1), np.ones(len(A))])
    top = w.reshape(-1, n_classes) if model.head == "softmax" else np.eye(rows.shape[1])[:, :-1]

    def gradient(D):
        parts = [(rows.T @ D).ravel()] if model.head == "softmax" else []
        D = (D @ top.T)[:, :-1].reshape(A.shape)
        for back in backs[::-1]:
            D, own = back(D)
            parts = own + parts
        return np.concatenate(parts)

    return rows @ top, gradient
