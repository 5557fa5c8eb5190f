"""The command line: python -m jitfuse demo, doctor, explain, cache or library-path."""

import argparse
import sys
from pathlib import Path

from jitfuse import _demo, _doctor, _explain_command


def _cache(options: argparse.Namespace) -> int:
    print(_doctor.cache_usage(options.clear)[1])
    return 0


def _library_path(options: argparse.Namespace) -> int:
    print(Path(__file__).resolve().with_name("cmake" if options.cmake else "libjitfuse.so"))
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m jitfuse")
    commands = parser.add_subparsers(dest="command", required=True)
    demo = commands.add_parser("demo", help="fuse a function, print its kernel, and compare it with eager")
    demo.set_defaults(run=lambda _: _demo.run())
    doctor = commands.add_parser("doctor", help="check the settings, NVRTC, the GPUs and the cache, and run a kernel")
    doctor.set_defaults(run=lambda _: _doctor.run())
    explain = commands.add_parser("explain", help="say what fuses in a saved model, and what does not")
    _explain_command.declare(explain)
    explain.set_defaults(run=_explain_command.run)
    cache = commands.add_parser("cache", help="say where compiled kernels are kept, and how many")
    cache.add_argument("--clear", action="store_true", help="remove them")
    cache.set_defaults(run=_cache)
    path = commands.add_parser("library-path", help="print the path of libjitfuse.so, for C++ hosts")
    path.add_argument("--cmake", action="store_true", help="print that of its CMake package instead")
    path.set_defaults(run=_library_path)
    # Options may stand between positional arguments only in a parser without subcommands.
    options = explain.parse_intermixed_args(sys.argv[2:]) if sys.argv[1:2] == ["explain"] else parser.parse_args()
    try:
        return int(options.run(options))
    except ValueError as error:  # a bad setting
        parser.error(str(error))


if __name__ == "__main__":
    sys.exit(main())
