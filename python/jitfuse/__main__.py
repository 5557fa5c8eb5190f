"""The command line: python -m jitfuse demo, or explain."""

import argparse
import sys

from jitfuse import _demo, _explain_command


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m jitfuse")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("demo", help="fuse a function, print its kernel, and compare it with eager")
    _explain_command.declare(commands.add_parser("explain", help="say what fuses in a saved model, and what does not"))
    options = parser.parse_args()
    return _demo.run() if options.command == "demo" else _explain_command.run(options)


if __name__ == "__main__":
    sys.exit(main())
