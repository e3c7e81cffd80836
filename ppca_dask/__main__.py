"""``python -m ppca_dask``."""

import sys

from ppca_dask.cli import main

if __name__ == "__main__":
    sys.exit(main())
