"""Heat spreading through a plate with one hot edge, by explicit finite differences."""

import ndfuse as np


def main(size=1000, steps=200, diffusion_number=0.2):
    temperature = np.zeros((size, size))
    temperature[0, :] = 100 * np.sin(np.linspace(0, np.pi, size))
    y, x = np.ogrid[:size, :size]
    temperature[np.hypot(x - size / 2, y - size / 2) < size / 10] = 50

    for _ in range(steps):
        neighbours = temperature[:-2, 1:-1] + temperature[2:, 1:-1] + temperature[1:-1, :-2] + temperature[1:-1, 2:]
        temperature[1:-1, 1:-1] += diffusion_number * (neighbours - 4 * temperature[1:-1, 1:-1])
        temperature[-1, :] = temperature[-2, :]  # the far edge is insulated

    print(f"mean temperature {temperature.mean():.6f}")
    return (temperature,)


if __name__ == "__main__":
    main()
