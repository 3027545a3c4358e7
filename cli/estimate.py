"""convchain estimate"""

from argparse import Namespace

from convchain.sim.session import load

from .models import open_session
from .outputs import drafts, refuse_clashes
from .reports import print_report, save_report


def main(arguments: Namespace) -> None:
    refuse_clashes([arguments.report, arguments.plot], [arguments.model, arguments.config])
    model = load(arguments.model)
    session = open_session(model, arguments, memory_latency=arguments.memory_latency)
    session.estimate()
    with drafts(arguments.report, arguments.plot) as (report, plot):
        save_report(session, report, plot)
    print_report(session, arguments)
