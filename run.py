"""The `slicebeam` command, straight from a checkout: python run.py export job.yaml"""

import sys

from slicebeam.pipeline._cli import main

if __name__ == "__main__":
    sys.exit(main())
