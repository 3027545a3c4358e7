"""Chooses which layers fuse, how tall their stripes are, and which maps stay on chip."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from convchain.hdl.config import Config
from convchain.hdl.errors import InputError

from .layout import Access, Layout, Ring, Window, ceil_div
from .mapping import mappings
from .network import Layer, Network, Tensor
from .placement import Placed, place, traffic
from .segments import Demand, Node, Segment, stripe_bounds
from .tiles import Tile
from .tiling import in_tiles

MAX_FUSED_LAYERS = 8
MAX_FUSED_VIDEO_LAYERS = 32
KEPT_STATES = 3
FRAME_BUFFER_PENALTY = 16
"""Cycles that a plan may spend to keep one word of a video's maps out of external memory."""


@dataclass(frozen=True)
class _State:
    """The best way found to run the layers up to a cut and leave certain maps on chip."""

    cost: float
    resident: dict[Layout, Ring]
    steps: tuple[Placed, ...] = ()
    previous: "_State | None" = None


def plan(
    network: Network, config: Config, *, groups: int | None, streams: set[Tensor]
) -> list[Placed]:
    """`streams` are the input and the result, if those are video."""
    return _Planner(network, config, groups, streams).run()


class _Planner:
    """Dynamic programming over the cuts between segments, with the layers in their given order."""

    def __init__(
        self, network: Network, config: Config, groups: int | None, streams: set[Tensor]
    ) -> None:
        self._config, self._groups, self._streams = config, groups, streams
        self._most_fused = MAX_FUSED_VIDEO_LAYERS if streams else MAX_FUSED_LAYERS
        self._nodes = self._connect(network)
        self._last_reader = {node.target: node.last_reader for node in self._nodes}

    def _connect(self, network: Network) -> list[Node]:
        """Give each map the layout of its first readers. Others load it in their own."""
        config, tiles = self._config, [Tile.whole(layer) for layer in network.layers]
        # Phases of an upscaling layer cannot be regrouped as they are written.
        shared = {t.layer.output: Access() for t in tiles if t.layer.upscale != (1, 1)}
        last_reader: dict[Tensor, int] = {}
        external = {tensor for _, tensor in network.results}
        external |= {layer.factor for layer in network.layers if layer.factor}
        for position, tile in enumerate(tiles):
            for reading in tile.readings:
                tensor, access = reading.window.tensor, reading.access(config.lanes)
                if merged := shared.get(tensor, access).merge(access):
                    shared[tensor], last_reader[tensor] = merged, position
                else:
                    external.add(tensor)

        def layout(window: Window, access: Access | None = None) -> Layout:
            first = shared.get(window.tensor, Access())
            return Layout(
                window, first if access is None or first.merge(access) else access, config
            )

        return [
            Node(
                tile,
                mappings(tile, config),
                self._groups,
                tuple(layout(r.window, r.access(config.lanes)) for r in tile.readings),
                layout(tile.output),
                last_reader.get(tile.layer.output, -1),
                tile.layer.output in external,
            )
            for tile in tiles
        ]

    def run(self) -> list[Placed]:
        states = [[_State(0, {})]]
        for end, node in enumerate(self._nodes, 1):
            best: dict[frozenset[Layout], _State] = {}
            for segment in self._segments(end):
                for before in states[end - len(segment.stages)]:
                    for keep in (False, True):
                        self._offer(best, before, segment, end, keep=keep)
            if frozenset() not in best:
                [before] = [state for state in states[-1] if not state.resident]
                cost, steps = self._tiled(node.tile.layer)
                best[frozenset()] = _State(before.cost + cost, {}, steps, before)
            # Whatever comes next can start from an empty chip, so that state is always kept.
            empty = best.pop(frozenset())
            states.append([empty, *sorted(best.values(), key=lambda s: s.cost)[:KEPT_STATES]])

        steps_backwards: list[Placed] = []
        state: _State | None = states[-1][0]
        while state:
            steps_backwards += state.steps[::-1]
            state = state.previous
        return steps_backwards[::-1]

    def _segments(self, end: int) -> Iterator[Segment]:
        """The segments that end before layer `end` and might fit."""
        last = self._nodes[end - 1].tile
        for bounds in stripe_bounds(last):
            rounds = len(bounds) - 1
            # Only a video stream, which cannot be tiled, is worth giving up overlap for.
            for overlap in (True, False) if self._streams and bounds[1] == 1 else (True,):
                segment = Segment(config=self._config, rounds=rounds, overlap=overlap)
                reach = self._most_fused if rounds > 1 else 1
                for node in self._nodes[max(end - reach, 0) : end][::-1]:
                    if self._is_read_from_outside(node, segment):
                        break
                    leaves = node.must_store or node.last_reader >= end
                    share = ceil_div(bounds * node.tile.grid_rows, last.grid_rows)
                    segment = segment.preceded_by(node, share if leaves else None, leaves=leaves)
                    if segment.least_words > self._config.buffer_words:
                        break
                    yield self._with_whole_frames(segment)

    @staticmethod
    def _is_read_from_outside(node: Node, segment: Segment) -> bool:
        tensor = node.tile.layer.output
        return any(stage.node.tile.layer.factor is tensor for stage in segment.stages) or any(
            layout.window.tensor is tensor and layout != node.target for layout in segment.feeds
        )

    def _with_whole_frames(self, segment: Segment) -> Segment:
        """A stream cannot skip the rows that nothing reads."""
        for layout, feed in segment.feeds.items():
            if layout.window.tensor in self._streams:
                end = np.append(feed.demand.end[:-1], layout.window.tensor.rows)
                first = np.minimum(feed.demand.first, np.append(0, end[:-1]))
                whole = segment.feed(layout, Demand(first, end))
                return replace(segment, feeds=segment.feeds | {layout: whole})
        return segment

    def _offer(
        self,
        best: dict[frozenset[Layout], _State],
        before: _State,
        segment: Segment,
        end: int,
        *,
        keep: bool,
    ) -> None:
        kept = [p.node.target for p in segment.products if keep and p.node.last_reader >= end]
        if keep and not kept:
            return
        cost, loaded, stored = traffic(segment, before.resident, kept)
        if self._streams:
            spilled = {layout.window.tensor for layout in stored} - self._streams
            cost += FRAME_BUFFER_PENALTY * sum(tensor.words for tensor in spilled)
        staying = [layout for layout in before.resident if self._last_reader[layout] >= end]
        key = frozenset((*staying, *kept))
        if key in best and best[key].cost <= before.cost + cost:
            return
        if rings := place(segment, before.resident, loaded, kept):
            step = Placed(segment, rings, loaded, stored)
            best[key] = _State(before.cost + cost, {k: rings[k] for k in key}, (step,), before)

    def _tiled(self, layer: Layer) -> tuple[float, tuple[Placed, ...]]:
        config = self._config
        if self._streams & {layer.output, *(operand.tensor for operand in layer.operands)}:
            raise InputError(
                f"layer {layer.name!r}: its video rows do not fit in {config.buffer_kib} KiB of "
                "line buffer per unit; use a larger --buffer-kib"
            )
        return in_tiles(layer, config, self._groups)
