"""convchain estimate"""

from argparse import Namespace

from .models import open_session, read_model
from .outputs import drafts
from .reports import print_report, save_report


def main(arguments: Namespace) -> None:
    model = read_model(arguments, [arguments.report, arguments.plot])
    session = open_session(model, arguments, memory_latency=arguments.memory_latency)
    session.estimate()
    with drafts(arguments.report, arguments.plot) as (report, plot):
        save_report(session, report, plot)
    print_report(session, arguments)
