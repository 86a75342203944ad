"""Lloyd's algorithm for k-means, on points drawn around known centres."""

import ndfuse as np


def main(count=200_000, dimensions=8, clusters=12, iterations=15):
    rng = np.random.default_rng(2)
    truth = rng.uniform(-5, 5, (clusters, dimensions))
    points = truth[rng.integers(clusters, size=count)] + rng.standard_normal((count, dimensions))
    centres = points[rng.choice(count, clusters, replace=False)]

    for _ in range(iterations):
        distances = ((points[:, np.newaxis, :] - centres) ** 2).sum(axis=2)
        labels = distances.argmin(axis=1)
        for cluster in range(clusters):
            members = points[labels == cluster]
            if len(members):
                centres[cluster] = members.mean(axis=0)

    sizes = np.bincount(labels, minlength=clusters)
    print(f"mean squared distance {distances.min(axis=1).mean():.4f}, sizes {np.sort(sizes)}")
    return centres, labels


if __name__ == "__main__":
    main()
