"""Small least-squares problems, one in each lane."""

import numpy as np

from fracdask.kernels.jit import kernel
from fracdask.kernels.lanes import filled, load, store


@kernel
def cross_products(columns: np.ndarray, count: int, products: np.ndarray) -> None:
    """Fill the lower triangle of (k, k, lane) from ``count`` rows of (row, k, lane) columns.

    With the design matrix first and the target last, these are the normal equations.
    """
    k = columns.shape[1]
    for a in range(k):
        for b in range(0, a + 1, 2):  # two at a time share a load
            first, second, c = filled(products, 0), filled(products, 0), min(b + 1, a)
            for row in range(0, count * k, k):
                shared = load(columns, row + a)
                first += shared * load(columns, row + b)
                second += shared * load(columns, row + c)
            store(products, a * k + b, first)
            store(products, a * k + c, second)


@kernel
def solve(products: np.ndarray, solution: np.ndarray) -> None:
    """Solve the equations from `cross_products` for (k - 1, lane), destroying them."""
    k = len(products)
    for pivot in range(k - 1):
        inverse = 1 / load(products, pivot * k + pivot)
        store(products, pivot * k + pivot, inverse)
        for a in range(pivot + 1, k):
            factor = load(products, a * k + pivot) * inverse
            for b in range(pivot + 1, a + 1):
                reduced = load(products, a * k + b) - factor * load(products, b * k + pivot)
                store(products, a * k + b, reduced)
    for a in range(k - 2, -1, -1):
        rest = load(products, (k - 1) * k + a)
        for b in range(a + 1, k - 1):
            rest -= load(products, b * k + a) * load(solution, b)
        store(solution, a, rest * load(products, a * k + a))
