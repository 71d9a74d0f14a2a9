import sys

from ._api.cli import main

sys.exit(main())
