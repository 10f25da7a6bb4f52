import sys

from bellflow.cli import main

sys.exit(main())
