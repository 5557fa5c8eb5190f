"""The command line: python -m jitfuse demo."""

import argparse
import sys

from jitfuse import _demo


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m jitfuse")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("demo", help="fuse a function, print its kernel, and compare it with eager")
    parser.parse_args()
    return _demo.run()


if __name__ == "__main__":
    sys.exit(main())
