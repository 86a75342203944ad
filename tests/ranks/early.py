"""Rank 1 ends as the argument says, before anything names `nf.distributed`."""

import os
import sys
import threading

ending, is_leaver = sys.argv[1], os.environ["PMI_RANK"] == "1"
if is_leaver and ending == "before the import":
    sys.exit()
if ending == "return from the program's own MPI":
    from mpi4py import MPI  # noqa: F401

import ndfuse as nf  # noqa: E402

if is_leaver and ending == "raise":
    raise RuntimeError("the data is missing")
if is_leaver and ending == "exit beside a thread":
    threading.Thread(target=threading.Event().wait).start()
    sys.exit(3)
if not is_leaver and ending != "no rank needs MPI":
    nf.distributed.barrier()
