"""Flow past a cylinder, by the lattice-Boltzmann method on a D2Q9 lattice."""

import ndfuse as np

VELOCITIES = [(0, 0), (1, 0), (0, 1), (-1, 0), (0, -1), (1, 1), (-1, 1), (-1, -1), (1, -1)]
WEIGHTS = [4 / 9] + [1 / 9] * 4 + [1 / 36] * 4
OPPOSITE = [0, 3, 4, 1, 2, 7, 8, 5, 6]


def equilibrium(density, ux, uy):
    populations = np.empty((9, *density.shape))
    speed_squared = ux**2 + uy**2
    for i, ((cx, cy), weight) in enumerate(zip(VELOCITIES, WEIGHTS, strict=True)):
        along = cx * ux + cy * uy
        populations[i] = weight * density * (1 + 3 * along + 4.5 * along**2 - 1.5 * speed_squared)
    return populations


def moments(f):
    cx, cy = np.array(VELOCITIES).T[:, :, None, None]
    density = f.sum(axis=0)
    return density, (f * cx).sum(axis=0) / density, (f * cy).sum(axis=0) / density


def main(width=600, height=200, steps=200, relaxation_time=0.6):
    x, y = np.meshgrid(np.arange(width), np.arange(height))
    cylinder = (x - width / 4) ** 2 + (y - height / 2) ** 2 < (height / 8) ** 2
    f = equilibrium(np.ones(x.shape), np.full(x.shape, 0.1), 0.01 * np.sin(2 * np.pi * x / width))

    for _ in range(steps):
        for i, (cx, cy) in enumerate(VELOCITIES):
            f[i] = np.roll(f[i], (cy, cx), axis=(0, 1))
        bounced = f[:, cylinder][OPPOSITE]
        f += (equilibrium(*moments(f)) - f) / relaxation_time
        f[:, cylinder] = bounced

    density, ux, uy = moments(f)
    vorticity = np.gradient(uy, axis=1) - np.gradient(ux, axis=0)
    vorticity[cylinder] = 0
    print(f"mean density {density.mean():.6f}, peak vorticity {np.abs(vorticity).max():.6f}")
    return density, vorticity


if __name__ == "__main__":
    main()
