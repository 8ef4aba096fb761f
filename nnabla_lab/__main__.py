"""`python -m nnabla_lab`, which is the same as `nnabla-lab`."""

import sys

from nnabla_lab.main import main

sys.exit(main())
