"""Rank 1 ends as the first argument says, while rank 0 waits as the second says."""

import os
import sys
import time

from ndfuse import distributed

ending, waiting = sys.argv[1:]
rank = int(os.environ["PMI_RANK"]) if ending.endswith(" before any call") else distributed.rank()
if rank == 0:
    time.sleep(600) if waiting == "sleep" else distributed.all_reduce([1.0])
elif ending.startswith("raise"):
    raise RuntimeError("the data is missing")
elif ending == "exit":
    sys.exit("the data is missing")
elif ending.startswith("system-exit"):
    raise SystemExit("the data is missing")
