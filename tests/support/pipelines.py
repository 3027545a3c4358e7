"""Run blocks that have a fixed latency and no handshake in Amaranth's simulator."""

import numpy as np
from amaranth import Module, Signal, Value
from amaranth.sim import Simulator


def simulate(dut, bench, *watchers):
    top = Module()
    top.submodules.dut = dut
    top.d.sync += Signal().eq(0)  # Gives a combinational block a clock too.
    sim = Simulator(top)
    sim.add_clock(1e-8)
    sim.add_testbench(bench)
    for watcher in watchers:
        sim.add_testbench(watcher, background=True)
    sim.run()


async def stream(ctx, inputs, rows, outputs, latency):
    """Give `inputs` a row of raw bits each cycle, and return the rows that `outputs` answer."""
    inputs, outputs = list(map(Value.cast, inputs)), list(map(Value.cast, outputs))
    answers = []
    for row in rows.tolist() + [[0] * len(inputs)] * latency:
        for port, bits in zip(inputs, row, strict=True):
            ctx.set(port, bits)
        answers.append((await ctx.tick().sample(*outputs))[2:])
    return np.array(answers[latency:], np.uint64)
