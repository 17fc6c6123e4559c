"""The `tilewright` command that the package carries."""

import os
import sys

from .program import COMMAND


def main() -> None:
    os.execv(COMMAND, ["tilewright", *sys.argv[1:]])


if __name__ == "__main__":
    main()
