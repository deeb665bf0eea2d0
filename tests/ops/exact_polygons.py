"""Polygon geometry in rational arithmetic. An outline is a list of points, filled by the even-odd rule."""

from fractions import Fraction
from itertools import combinations, pairwise


def outline(row):
    numbers = [Fraction(number) for number in row.tolist()]
    return list(zip(numbers[::2], numbers[1::2], strict=True))


def edges(points):
    return list(pairwise(points + points[:1]))


def turn(a, b, c):
    return (b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0])


def hull(points):
    corners = []
    for ordered in (sorted(set(points)), sorted(set(points), reverse=True)):
        chain = []
        for point in ordered:
            while len(chain) > 1 and turn(*chain[-2:], point) <= 0:
                chain.pop()
            chain.append(point)
        corners += chain[:-1]
    return corners or points[:1]


def heights(points, x):
    """Where the vertical line at x crosses the outline."""
    crossed = [(a, b) for a, b in edges(points) if (a[0] <= x) != (b[0] <= x)]
    return sorted(a[1] + (b[1] - a[1]) * (x - a[0]) / (b[0] - a[0]) for a, b in crossed)


def crossings(*outlines):
    """The x of each point at which two edges cross."""
    found = set()
    for (a, b), (c, d) in combinations([edge for points in outlines for edge in edges(points)], 2):
        at_c, at_d = turn(a, b, c), turn(a, b, d)
        if at_c * at_d < 0 and turn(c, d, a) * turn(c, d, b) < 0:
            found.add(c[0] + (d[0] - c[0]) * at_c / (at_c - at_d))
    return found


def areas(first, second):
    """The two areas and the common one, over vertical slabs in which no edges meet."""
    cuts = {x for x, _ in first + second} | crossings(first, second)
    area1 = area2 = common = 0
    for left, right in pairwise(sorted(cuts)):
        ys = [heights(points, (left + right) / 2) for points in (first, second)]
        spans1, spans2 = (list(zip(y[::2], y[1::2], strict=True)) for y in ys)
        area1 += (right - left) * sum(b - a for a, b in spans1)
        area2 += (right - left) * sum(b - a for a, b in spans2)
        common += (right - left) * sum(max(0, min(b, d) - max(a, c)) for a, b in spans1 for c, d in spans2)
    return area1, area2, common


def convex_area(corners):
    return sum(turn(corners[0], a, b) for a, b in edges(corners)) / 2


def is_inside(point, points):
    if any(turn(a, b, point) == 0 and min(a, b) <= point <= max(a, b) for a, b in edges(points)):
        return False
    return sum(y > point[1] for y in heights(points, point[0])) % 2 == 1


def least_rectangle_area(points):
    corners, candidates = hull(points), []
    for a, b in edges(corners) if len(corners) > 2 else []:
        dx, dy = b[0] - a[0], b[1] - a[1]
        along = [x * dx + y * dy for x, y in corners]
        candidates.append((max(along) - min(along)) * max(turn(a, b, c) for c in corners) / (dx**2 + dy**2))
    return min(candidates, default=0)
