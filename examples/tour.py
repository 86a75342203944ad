"""A tour of the arrays. Everything here is also a NumPy program, and prints the same there."""

import ndfuse as np


def making():
    grid = np.arange(12.0).reshape(3, 4)
    print("a matrix:", grid, grid.shape, grid.dtype, sep="\n")
    print("ranges:", np.linspace(0, 1, 5), np.eye(2, dtype=int).ravel())
    print("Python numbers keep an array's dtype:", (np.ones(3, "float32") * 2.5).dtype)
    return grid


def broadcasting(grid):
    centred = grid - grid.mean(axis=0)
    print("columns centred:", centred[:, 0])
    print("a times table:", np.arange(1, 4)[:, None] * np.arange(1, 4), sep="\n")
    return centred


def views(grid):
    column, doubled = grid[:, 1], grid * 2
    column += 100
    print("a view writes through:", grid[0])
    print("an earlier result keeps its value:", doubled[0])
    row = np.arange(6)
    row[1:] = row[:-1]
    print("assignments may overlap:", row)
    return row


def masks_and_indices():
    x = np.array([3, -1, 4, -1, -5, 9])
    print("the positive ones:", x[x > 0], "at", np.flatnonzero(x > 0))
    x[x < 0] = 0
    np.add.at(x, [1, 1, 3], 10)
    print("after writes, in order:", x[np.argsort(x)])
    labels = np.array(["low", "high"])[(x > 5).astype(int)]
    print("strings are NumPy's own arrays:", labels)
    return x


def algebra():
    matrix = np.array([[4.0, 1.0], [1.0, 3.0]])
    solution = np.linalg.solve(matrix, [1.0, 2.0])
    print("solved:", solution.round(4), "trace:", np.einsum("ii", matrix))
    signal = np.sin(2 * np.pi * 5 * np.arange(64) / 64)
    print("strongest frequency:", np.abs(np.fft.rfft(signal)).argmax())
    return solution


def fusion(count):
    """ndfuse runs the last line as one kernel, and stores none of its arrays."""
    x = (np.arange(count) + 0.5) / count
    return (4 / (1 + x * x)).mean()


def main(count=20_000_000):
    grid = making()
    results = broadcasting(grid), views(grid), masks_and_indices(), algebra(), fusion(count)
    print(f"pi by the midpoint rule: {results[-1]:.9f}")
    return results


if __name__ == "__main__":
    main()
