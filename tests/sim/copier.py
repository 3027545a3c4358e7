"""A small design with the accelerator's ports, for testing the bus model and the driver.

It copies `BURSTS` bursts from its base to `TARGET` bytes further on, counting each as a compute
instruction, and passes video straight through. A register makes it misbehave on purpose.
"""

from enum import IntEnum

from amaranth import Module, Mux, Signal
from amaranth.lib import fifo, wiring

from convchain.hdl.axi import accelerator_ports
from convchain.hdl.registers import IDENTITY, Build, Fault, Register, Status

BURSTS, BEATS, TARGET = 6, 4, 1024
FLAW_REGISTER = 0x80


class Flaw(IntEnum):
    NONE = 0
    CROSS_PAGE = 1
    UNSTEADY_ADDRESS = 2
    UNSTEADY_DATA = 3
    EARLY_LAST = 4
    NARROW_BURST = 5
    HANG = 6
    STRAY_WRITE = 7
    UNREPORTED_STRAY_WRITE = 8
    DROP_TLAST = 9
    READ_BEFORE_RESPONSE = 10
    HALF_STROBES = 11
    STOPPED_CLOCK = 12


class Copier(wiring.Component):
    def __init__(self, config):
        self.config = config
        super().__init__(accelerator_ports(config.bus_bytes))

    def elaborate(self, platform):
        m = Module()
        axi, host, width = self.m_axi, self.s_axil, self.config.bus_bytes
        flaw, status, start = Signal(Flaw), Signal(Status.layout()), Signal()
        base, cycles, stamp, bursts = (Signal(32) for _ in range(4))
        beat = Signal(range(BEATS))

        m.submodules.words = words = fifo.SyncFIFO(width=8 * width, depth=BEATS)
        address = base + bursts * BEATS * width
        # Chained bursts each read what the one before wrote, without waiting for its response.
        chained = flaw == Flaw.READ_BEFORE_RESPONSE
        stray = (flaw == Flaw.STRAY_WRITE) | (flaw == Flaw.UNREPORTED_STRAY_WRITE)
        m.d.comb += [
            axi.araddr.eq(Mux(flaw == Flaw.CROSS_PAGE, 4096 - width, address)),
            axi.arlen.eq(BEATS - 1),
            axi.arsize.eq(Mux(flaw == Flaw.NARROW_BURST, 0, width.bit_length() - 1)),
            axi.arburst.eq(1),
            axi.awaddr.eq(Mux(stray, 0, address + Mux(chained, BEATS * width, TARGET))),
            axi.awlen.eq(BEATS - 1),
            axi.awsize.eq(width.bit_length() - 1),
            axi.awburst.eq(1),
            axi.rready.eq(1),
            axi.bready.eq(1),
            words.w_en.eq(axi.rvalid),
            words.w_data.eq(axi.rdata),
            axi.wdata.eq(words.r_data ^ Mux(flaw == Flaw.UNSTEADY_DATA, cycles, 0)),
            axi.wstrb.eq(Mux(flaw == Flaw.HALF_STROBES, 0x5555, -1)),
            axi.wlast.eq((beat == BEATS - 1) | (flaw == Flaw.EARLY_LAST)),
            self.irq.eq(status.done),
        ]
        with m.If(flaw == Flaw.UNSTEADY_ADDRESS):
            m.d.comb += axi.araddr.eq(base + cycles[0] * width)
        with m.If(status.busy & (flaw != Flaw.STOPPED_CLOCK)):
            m.d.sync += cycles.eq(cycles + 1)
        with m.If(axi.bvalid & axi.bresp.any() & (flaw != Flaw.UNREPORTED_STRAY_WRITE)):
            m.d.sync += status.fault.eq(Fault.BUS_ERROR)

        with m.FSM():
            with m.State("idle"), m.If(start):
                m.d.sync += [cycles.eq(0), bursts.eq(0), status.eq(0), status.busy.eq(1)]
                m.next = "request"
            with m.State("request"), m.If(flaw != Flaw.STOPPED_CLOCK):
                with m.If(bursts == BURSTS):
                    m.d.sync += [status.busy.eq(0), status.done.eq(1)]
                    m.next = "idle"
                with m.Elif((flaw != Flaw.HANG) | (bursts < 2)):
                    m.d.comb += axi.arvalid.eq(1)
                    with m.If(axi.arready):
                        m.next = "read"
            with m.State("read"), m.If(axi.rvalid & axi.rlast):
                m.next = "address"
            with m.State("address"):
                m.d.comb += axi.awvalid.eq(1)
                with m.If(axi.awready):
                    m.next = "write"
            with m.State("write"):
                m.d.comb += [axi.wvalid.eq(1), words.r_en.eq(axi.wready)]
                with m.If(axi.wready):
                    m.d.sync += beat.eq(beat + 1)
                    with m.If(axi.wlast):
                        m.next = "response"
            with m.State("response"), m.If(axi.bvalid | chained):
                m.d.sync += [bursts.eq(bursts + 1), stamp.eq(cycles + 1)]
                m.next = "request"

        m.submodules.video = video = fifo.SyncFIFO(width=66, depth=2)
        m.d.comb += [
            video.w_data.eq(self.s_axis.tdata | self.s_axis.tlast << 64 | self.s_axis.tuser << 65),
            video.w_en.eq(self.s_axis.tvalid),
            self.s_axis.tready.eq(video.w_rdy),
            self.m_axis.tdata.eq(video.r_data),
            self.m_axis.tlast.eq(video.r_data[64] & (flaw != Flaw.DROP_TLAST)),
            self.m_axis.tuser.eq(video.r_data[65]),
            self.m_axis.tvalid.eq(video.r_rdy),
            video.r_en.eq(self.m_axis.tready),
        ]

        m.d.comb += host.arready.eq(~host.rvalid)
        with m.If(host.rvalid):
            m.d.sync += host.rvalid.eq(~host.rready)
        with m.Elif(host.arvalid):
            m.d.sync += [host.rvalid.eq(1), host.rdata.eq(0)]
            for register, value in {
                Register.IDENTITY: IDENTITY,
                Register.BUILD: Build.of(self.config).pack(),
                Register.STATUS: status,
                Register.CYCLES: cycles,
                Register.COMPUTE_COUNT: bursts,
                Register.COMPUTE_STAMP: stamp,
            }.items():
                with m.If(host.araddr == register):
                    m.d.sync += host.rdata.eq(value)
        both = host.awvalid & host.wvalid & ~host.awready & ~host.bvalid
        m.d.sync += [host.awready.eq(both), host.wready.eq(both)]
        m.d.sync += host.bvalid.eq(host.awready | host.bvalid & ~host.bready)
        with m.If(host.awready), m.Switch(host.awaddr):
            with m.Case(Register.BASE):
                m.d.sync += base.eq(host.wdata)
            with m.Case(FLAW_REGISTER):
                m.d.sync += flaw.eq(host.wdata)
            with m.Case(Register.CONTROL):
                m.d.comb += start.eq(host.wdata[0])
                m.d.sync += status.done.eq(0)
        return m
