import re
import shutil
import subprocess

import pytest

from convchain.hdl.accelerator import Accelerator
from convchain.synth.verilog import to_verilog
from tests.support.small import SMALL


def needs(tool):
    return pytest.mark.skipif(not shutil.which(tool), reason=f"needs {tool} on the PATH")


@pytest.fixture(scope="module")
def verilog(tmp_path_factory):
    path = tmp_path_factory.mktemp("verilog") / "convchain.v"
    path.write_text(to_verilog(Accelerator(SMALL)))
    return path


def run(folder, *command):
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_ports_have_the_usual_names_and_directions(verilog):
    top = re.search(r"^module convchain\(.*?^endmodule", verilog.read_text(), re.S | re.M)[0]
    ports = {n: d for d, n in re.findall(r"^  (input|output) (?:\[.*\] )?(\w+);", top, re.M)}
    inputs = ("clk", "rst", "m_axi_rdata", "s_axil_awaddr", "s_axis_tdata", "m_axis_tready")
    outputs = ("irq", "m_axi_awaddr", "m_axi_awid", "s_axil_rresp", "m_axis_tuser")
    assert {ports[name] for name in inputs} == {"input"}
    assert {ports[name] for name in outputs} == {"output"}


def test_there_are_no_file_paths(verilog):
    assert not re.search(r"\.py\b|\.il\b|\w/\w", verilog.read_text())


@needs("verilator")
def test_verilator_has_no_complaint(verilog):
    run(verilog.parent, "verilator", "--lint-only", verilog.name)


@needs("iverilog")
@pytest.mark.parametrize("standard", [[], ["-g2012"]], ids=["default", "2012"])
def test_icarus_repeats_a_network_run_without_x(verilog, network_recording, standard, tmp_path):
    ports, cycles = network_recording.ports, network_recording.cycles
    widths = [len(port.signal) for port in ports]
    rows = ("".join(f"{v:0{w}b}" for v, w in zip(row, widths, strict=True)) for row in cycles)
    (tmp_path / "cycles.txt").write_text("\n".join(rows))
    outputs = [port for port in ports if not port.is_input]
    compare = 'if (got_{0} !== {0}) begin wrong = 1; $display("{0} is %h", got_{0}); end'
    (tmp_path / "bench.v").write_text(f"""
        module bench;
          reg clk = 0;
          reg [{sum(widths) - 1}:0] cycles [0:{len(cycles) - 1}];
          {" ".join(f"reg [{len(p.signal) - 1}:0] {p.name};" for p in ports)}
          {" ".join(f"wire [{len(p.signal) - 1}:0] got_{p.name};" for p in outputs)}
          convchain dut(.clk(clk), .rst(1'b0),
            {", ".join(f".{p.name}({'' if p.is_input else 'got_'}{p.name})" for p in ports)});
          integer i, wrong = 0;
          initial begin
            $readmemb("cycles.txt", cycles);
            for (i = 0; i < {len(cycles)} && !wrong; i = i + 1) begin
              {{{", ".join(p.name for p in ports)}}} = cycles[i];
              #1;
              {" ".join(compare.format(p.name) for p in outputs)}
              clk = 1; #1 clk = 0;
            end
            $display("%0d cycles", i - wrong);
          end
        endmodule
    """)
    run(tmp_path, "iverilog", *standard, "-o", "bench", "bench.v", verilog)
    assert run(tmp_path, "vvp", "bench") == f"{len(cycles)} cycles\n"
