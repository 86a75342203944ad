"""Gaussian-process regression, with the Cholesky factor and the triangular solves written as loops."""

import ndfuse as np


def cholesky(matrix):
    lower = np.zeros_like(matrix)
    for i in range(len(matrix)):
        for j in range(i):
            lower[i, j] = (matrix[i, j] - np.dot(lower[i, :j], lower[j, :j])) / lower[j, j]
        lower[i, i] = np.sqrt(matrix[i, i] - np.sum(lower[i, :i] ** 2))
    return lower


def solve(lower, right_side):
    x = right_side.copy()
    for i in range(len(x)):
        x[i] = (x[i] - lower[i, :i] @ x[:i]) / lower[i, i]
    for i in reversed(range(len(x))):
        x[i] /= lower[i, i]
        x[:i] -= x[i] * lower[i, :i]
    return x


def main(count=500, noise=0.1):
    times = np.linspace(0, 10, count)
    observed = np.sin(times) + noise * np.random.default_rng(3).standard_normal(count)
    covariance = np.exp(-0.5 * np.subtract.outer(times, times) ** 2)

    lower = cholesky(covariance + noise**2 * np.eye(count))
    fitted = covariance @ solve(lower, observed)

    print(f"rms error {np.sqrt(np.mean((fitted - np.sin(times)) ** 2)):.5f}")
    return lower, fitted


if __name__ == "__main__":
    main()
