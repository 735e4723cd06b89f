"""The commonest class in square windows."""

import numpy as np

from fracdask.kernels.jit import kernel


@kernel
def window_majorities(covers: np.ndarray, reach: int, codes: np.ndarray, out: np.ndarray) -> None:
    """Write the code of the commonest cover within ``reach`` wherever it outvotes a pixel's own.

    ``covers`` holds uint16 (y, x) positions in ``codes``, and no data is the one past them.
    """
    rows, columns = covers.shape
    count = codes.size
    # How often each cover occurs in each column of the window's rows, between margins of zeros.
    tallies = np.zeros((count, columns + 2 * reach), np.uint16)
    work = np.zeros((3, columns), np.uint16)
    votes, most, winners = work[0], work[1], work[2]
    needed_until = np.zeros(count + 1, np.int64)  # most covers of a long legend are far away
    for row in range(-reach, rows):
        entering, leaving = row + reach, row - reach - 1
        if entering < rows:
            for x in range(columns):
                needed_until[covers[entering, x]] = entering + 2 * reach + 2
        for x in range(columns):
            most[x] = 0
        for position in range(count):
            if needed_until[position] <= entering:
                continue
            cover, tally = np.uint16(position), tallies[position, reach:]
            if entering < rows:
                for x in range(columns):
                    tally[x] += covers[entering, x] == cover
            if leaving >= 0:
                for x in range(columns):
                    tally[x] -= covers[leaving, x] == cover
            if row < 0:
                continue
            for x in range(columns):
                votes[x] = tally[x]
            for offset in range(reach):
                left, right = tallies[position, offset:], tally[offset + 1 :]
                for x in range(columns):
                    votes[x] += left[x] + right[x]
            own = covers[row]
            for x in range(columns):
                ours, theirs, winner = votes[x], most[x], winners[x]
                wins = (ours > theirs) | ((ours == theirs) & (own[x] == cover))
                winners[x], most[x] = cover if wins else winner, max(ours, theirs)
        if row >= 0:
            for x in range(columns):
                if (winners[x] != covers[row, x]) & (covers[row, x] < count):
                    out[row, x] = codes[winners[x]]
