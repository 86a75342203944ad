"""PageRank of a random web, with the sparse matrix and its product with a vector written by hand."""

import ndfuse as np


def compress_rows(rows, columns, values, size):
    """The compressed-row form of a matrix that is given as a list of entries."""
    order = np.argsort(rows, kind="stable")
    starts = np.zeros(size + 1, dtype=np.int64)
    starts[1:] = np.cumsum(np.bincount(rows, minlength=size))
    return starts, columns[order], values[order]


def multiply(starts, columns, values, x):
    y = np.empty(len(starts) - 1)
    for row in range(len(y)):
        first, last = starts[row], starts[row + 1]
        y[row] = values[first:last] @ x[columns[first:last]]
    return y


def main(pages=20_000, links=200_000, iterations=5, damping=0.85):
    rng = np.random.default_rng(4)
    sources = rng.integers(pages, size=links)
    targets = (pages * rng.random(links) ** 2).astype(int)
    links_out = np.bincount(sources, minlength=pages)
    matrix = compress_rows(targets, sources, 1 / links_out[sources], pages)

    rank = np.full(pages, 1 / pages)
    for _ in range(iterations):
        stranded = rank[links_out == 0].sum()
        rank = damping * (multiply(*matrix, rank) + stranded / pages) + (1 - damping) / pages

    print(f"total {rank.sum():.6f}, top pages {np.argsort(-rank)[:5]}")
    return (rank,)


if __name__ == "__main__":
    main()
