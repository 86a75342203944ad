"""The Mandelbrot set, iterating only the points that have not yet escaped."""

import ndfuse as np


def main(width=1200, height=900, iterations=100):
    c = np.linspace(-2.2, 0.8, width) + 1j * np.linspace(-1.2, 1.2, height)[:, np.newaxis]
    z = np.zeros_like(c)
    counts = np.zeros(c.shape, dtype=int)
    inside = np.ones(c.shape, dtype=bool)

    for _ in range(iterations):
        z[inside] = z[inside] ** 2 + c[inside]
        inside &= np.abs(z) <= 2
        counts[inside] += 1

    print(f"area about {inside.mean() * 3.0 * 2.4:.4f}")
    return counts, inside


if __name__ == "__main__":
    main()
