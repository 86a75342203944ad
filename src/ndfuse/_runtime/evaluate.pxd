cimport cython
from ndfuse._core cimport intrinsics
from ndfuse._core.memo cimport Memo
from ndfuse._core.mode cimport Mode, current_mode
from ndfuse._ir.node cimport Node, pending_ancestors
from ndfuse._ir.pending cimport Pending
from ndfuse._runtime.bindings cimport Binding, Places, places_for
from ndfuse._runtime.budget cimport Budget, is_main_thread
from ndfuse._runtime.ledger cimport Ledger

cdef Budget BUDGET
cdef Ledger LEDGER
cdef Memo _BINDINGS
cdef Mode DEFAULT_MODE
cdef long long ABSTRACT
cdef dict _RUNNING
cdef list _SPARE_LOCKS

@cython.locals(node=Node)
cpdef evaluate(nodes)

cdef _claim_and_run(device, list targets)

@cython.locals(pending=Pending, node=Node)
cdef _run_holding(lock, device, list targets, double limit)

@cython.locals(mode=Mode)
cdef double _planning_limit(device) except -1

@cython.locals(binding=Binding)
cdef _run(device, Pending pending, double limit)

@cython.locals(node=Node, buffers=dict, numbers=dict, finished=list)
cdef _execute(executable, Binding binding, Pending pending)

@cython.locals(node=Node)
cdef _settle(executable, Binding binding, Pending pending, dict buffers, list by_position)
cdef _spend(Node node)
