"""Measurements over time, in a bounded number of points."""

from msgspec import Struct

from dibs_shared.status import Plot

MAX_POINTS = 150


class Point(Struct, array_like=True, gc=False):
    slot: int  # Its time, in steps.
    count: int
    sums: tuple[float, ...]

    def absorb(self, other: "Point") -> None:
        self.count += other.count
        self.sums = tuple(map(float.__add__, self.sums, other.sums))


class Series(Struct):
    step: float
    points: list[Point] = []

    def _add(self, point: Point) -> None:
        while self.points and self.points[-1].slot > point.slot:  # The clock has been set back.
            self.points.pop()
        if self.points and self.points[-1].slot == point.slot:
            self.points[-1].absorb(point)
        else:
            self.points.append(point)

    def slide(self, at: float, values: tuple[float, ...]) -> None:
        """Adds a measurement, and makes room by forgetting the oldest."""
        self._add(point := Point(int(at // self.step), 1, values))
        while self.points[0].slot <= point.slot - MAX_POINTS:
            del self.points[0]

    def squeeze(self, at: float, values: tuple[float, ...]) -> None:
        """Adds a measurement, and makes room by doubling the step."""
        self._add(Point(int(at // self.step), 1, values))
        while len(self.points) > MAX_POINTS // 2:
            points, self.points, self.step = self.points, [], 2 * self.step
            for point in points:
                self._add(Point(point.slot // 2, point.count, point.sums))

    def plot(self, names: tuple[str, ...]) -> Plot:
        columns = {
            name: [round(point.sums[number] / point.count, 2) for point in self.points]
            for number, name in enumerate(names)
        }
        return Plot(self.step, [point.slot * self.step for point in self.points], columns)
