"""`python -m graphc` is the `graphc` command."""

import sys

from graphc._command.main import main

if __name__ == "__main__":
    sys.exit(main())
