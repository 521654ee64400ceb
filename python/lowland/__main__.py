import sys

from lowland.cli import main

sys.exit(main())
