cimport cython
from ndfuse._core.mode cimport Mode
from ndfuse._ir.bind cimport is_conditional
from ndfuse._ir.node cimport Node
from ndfuse._core.memo cimport Memo
from ndfuse._ir.pending cimport Pending
from ndfuse._runtime.budget cimport Budget, is_main_thread
from ndfuse._runtime.evaluate cimport evaluate
from ndfuse._runtime.ledger cimport Ledger

cdef Budget BUDGET
cdef Ledger LEDGER
cdef Memo _CUTS
cdef long long ABSTRACT, FIRST_TRY, MAX_DEPTH
cdef Py_ssize_t _MATCH

cpdef advance(Node node, Mode mode)
cdef bint _is_small(Node node, Mode mode) except -1

@cython.locals(pending=Pending, known=tuple, rest=list)
cdef _cut(Node newest, bint only_repeats)

@cython.locals(node=Node, x=Node, depth="long long")
cdef long long _measure_depth(list pending) except -1

@cython.locals(node=Node, k=Py_ssize_t, count=Py_ssize_t, best=Py_ssize_t)
@cython.locals(width=double, narrowest=double, steps=list, places=dict, changes=list, numbers=list)
cdef list _waist(list pending, bint only_repeats)

@cython.locals(node=Node, x=Node, k=Py_ssize_t, count=Py_ssize_t, last_read=list)
cdef list _last_reads(list steps, dict places)
