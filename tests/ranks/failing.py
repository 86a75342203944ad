"""Rank 1 ends as the first argument says, while rank 0 waits as the second says."""

import sys
import time

import ndfuse as nf

ending, waiting = sys.argv[1:]
if nf.distributed.rank() == 0:
    time.sleep(600) if waiting == "sleep" else nf.distributed.all_reduce(nf.ones(3))
elif ending == "raise":
    raise RuntimeError("the data is missing")
elif ending == "exit":
    sys.exit("the data is missing")
elif ending == "system-exit":
    raise SystemExit("the data is missing")
