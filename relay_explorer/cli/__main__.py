import sys

from relay_explorer.cli import main

sys.exit(main())
