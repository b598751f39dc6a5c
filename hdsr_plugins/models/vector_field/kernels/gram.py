"""Gram matrices of rows that arrive in the lanes of vectors."""

from hdsr_core.runtime.emitter import WIDTH, Array, Emitter, Value, transpose_vectors

BUFFER_ROWS = 121
"""The rows that a lane collects for one update. It is odd, so that the panels fall into different cache sets."""

_TILE_PANELS = 3
_PREFETCH_PANELS = 2


class GramAccumulator:
    """Emits the sums of each lane's outer products of rows, for matrices whose size `WIDTH` divides.

    A lane's rows are buffered in panels of `WIDTH` columns. The product is then vectorized over columns, so it wastes
    nothing on empty lanes or on rows without weight.
    """

    def __init__(self, emitter: Emitter, column_count: Value) -> None:
        self.emitter = emitter
        self.panel_count = column_count // WIDTH
        self.row_counts = emitter.allocate_indices(WIDTH)
        self._buffer = emitter.allocate_heap(WIDTH, self.panel_count, BUFFER_ROWS)
        emitter.fill(self.row_counts, 0)

    def append_row(self, row: Array, weight: Array) -> None:
        """Buffer `row`, (columns,), times `weight`, (), in the lanes where that is not zero."""
        factor = weight[()]
        targets = [self._buffer[lane].T[self.row_counts[lane]] for lane in range(WIDTH)]
        for panel in self.emitter.loop(self.panel_count):
            vectors = transpose_vectors([row[panel * WIDTH + column] * factor for column in range(WIDTH)])
            for target, vector in zip(targets, vectors, strict=True):
                target[panel] = vector
                target.prefetch(panel + _PREFETCH_PANELS)
        for lane in range(WIDTH):
            count = self.row_counts[lane]
            self.row_counts[lane] = weight.lanes[lane].equals(0).select(count, count + 1)

    def flush_lane(self, lane: Value, matrix: Array) -> None:
        """Add the buffered products of `lane` to the tiles of `matrix` on and below its diagonal."""
        emitter = self.emitter
        for first in emitter.loop(self.panel_count, step=_TILE_PANELS):  # these panels stay in the first-level cache
            for panel in emitter.loop(self.panel_count, start=first):
                remaining = panel + 1 - first
                for count in range(1, _TILE_PANELS + 1):
                    with emitter.branch(remaining.equals(count) if count < _TILE_PANELS else remaining >= count):
                        self._add_tile(lane, panel, first, count, matrix)
        self.row_counts[lane] = 0

    def _add_tile(self, lane: Value, panel: Value, first: Value, count: int, matrix: Array) -> None:
        """Add the products of the columns of `panel` with those of the `count` panels from `first`."""
        entries = [(i, j) for i in range(WIDTH) for j in range(count)]
        panels = self._buffer[lane]
        tile = self.emitter.allocate_stack(WIDTH, count)
        for i, j in entries:
            tile[i, j] = 0
            matrix.vectors.prefetch(panel * WIDTH + i, first + j)
        for row in self.emitter.loop(self.row_counts[lane]):
            vectors = [panels[first + j, row] for j in range(count)]
            for i, j in entries:
                tile[i, j] += vectors[j] * panels.lanes[panel, row, i]
        for i, j in entries:
            matrix.vectors[panel * WIDTH + i, first + j] += tile[i, j]

    def mirror_tiles(self, matrix: Array) -> None:
        """Copy the tiles below the diagonal of `matrix` to those above it."""
        for panel in self.emitter.loop(self.panel_count):
            for other in self.emitter.loop(panel):
                vectors = transpose_vectors([matrix.vectors[panel * WIDTH + i, other] for i in range(WIDTH)])
                for i, vector in enumerate(vectors):
                    matrix.vectors[other * WIDTH + i, panel] = vector
