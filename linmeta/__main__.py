"""``python -m linmeta``."""

import sys

from linmeta.cli import main

sys.exit(main())
