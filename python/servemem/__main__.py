"""The `servemem` command of a wheel: it becomes the C program."""

import os
import signal
import sys


def main() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    program = os.path.join(here, "lib", "servemem")
    if not os.path.exists(program):
        program = os.path.join(here, os.pardir, os.pardir, "build", "servemem")
    # Python ignores these, and a program inherits that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    os.execv(program, ["servemem", *sys.argv[1:]])


if __name__ == "__main__":
    main()
