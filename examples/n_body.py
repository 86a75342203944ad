"""A star cluster under its own gravity: direct summation, with leapfrog steps."""

import ndfuse as np

SOFTENING = 0.1


def accelerations(positions, masses):
    x, y, z = positions.T
    dx, dy, dz = x - x[:, None], y - y[:, None], z - z[:, None]
    pull = masses * (dx**2 + dy**2 + dz**2 + SOFTENING**2) ** -1.5
    return np.column_stack([(dx * pull).sum(axis=1), (dy * pull).sum(axis=1), (dz * pull).sum(axis=1)])


def energy(positions, velocities, masses):
    kinetic = 0.5 * np.sum(masses[:, None] * velocities**2)
    distances = np.sqrt(np.sum((positions[:, None] - positions) ** 2, axis=-1) + SOFTENING**2)
    return kinetic - np.sum(np.triu(np.outer(masses, masses) / distances, 1))


def main(stars=1500, steps=40, time_step=0.01):
    rng = np.random.default_rng(1)
    masses = rng.uniform(0.5, 1.5, stars) / stars
    positions = rng.standard_normal((stars, 3))
    velocities = 0.3 * rng.standard_normal((stars, 3))
    velocities -= np.average(velocities, axis=0, weights=masses)
    before = energy(positions, velocities, masses)

    acceleration = accelerations(positions, masses)
    for _ in range(steps):
        velocities += acceleration * time_step / 2
        positions += velocities * time_step
        acceleration = accelerations(positions, masses)
        velocities += acceleration * time_step / 2

    after = energy(positions, velocities, masses)
    print(f"energy {before:.6f} before, {after:.6f} after")
    return positions, velocities


if __name__ == "__main__":
    main()
