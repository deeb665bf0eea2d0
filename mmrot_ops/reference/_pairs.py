"""The overlaps of all pairs, of which only those whose bounds meet are measured."""

from collections.abc import Callable

from torch import Tensor

from .loops import in_pieces, positions, with_zero_row

# Row by row overlaps of two lists of figures.
Measure = Callable[[Tensor, Tensor], Tensor]


def meet(bounds1: Tensor, bounds2: Tensor) -> Tensor:
    """(N, M): whether horizontal boxes (x1, y1, x2, y2) touch."""
    (left1, top1, right1, bottom1), (left2, top2, right2, bottom2) = bounds1.T[..., None], bounds2.T
    return (left1 <= right2) & (left2 <= right1) & (top1 <= bottom2) & (top2 <= bottom1)


def measure_where(chosen: Tensor, measure: Measure, first: Tensor, second: Tensor, cost: int) -> Tensor:
    """(N, M) overlaps of the `chosen` pairs, and 0 for the rest. One pair needs `cost` elements."""

    def of_pairs(row: Tensor, column: Tensor, first: Tensor, second: Tensor) -> Tensor:
        return measure(first.index_select(0, row), second.index_select(0, column))

    row, column = positions(chosen)
    values = in_pieces(of_pairs, [row, column], [with_zero_row(first), with_zero_row(second)], cost)
    return (
        values.new_zeros(chosen.numel()).scatter(0, row * chosen.shape[1] + column, values).view(chosen.shape)
    )


def all_pairs(
    measure: Measure, first: Tensor, bounds1: Tensor, second: Tensor, bounds2: Tensor, cost: int
) -> Tensor:
    def of_rows(first: Tensor, bounds1: Tensor, second: Tensor, bounds2: Tensor) -> Tensor:
        return measure_where(meet(bounds1, bounds2), measure, first, second, cost)

    return in_pieces(of_rows, [first, bounds1], [second, bounds2], 4 * second.shape[0])
