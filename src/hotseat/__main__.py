import sys

from hotseat.cli.main import main

sys.exit(main())
