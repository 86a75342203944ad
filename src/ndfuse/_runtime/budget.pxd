cimport cython
from ndfuse._core cimport intrinsics
from ndfuse._core.memo cimport Memo
from ndfuse._ir.pending cimport Pending

cdef double EVALUATION_WORK, RECORDING_WORK, STEP_WORK, PLAN_PRICE, PLAN_OVERHEAD, MAX_DEBT, MAX_NEW_WASTE, MAX_WASTE

cdef long long HOT_MEMORY, MAX_DEFERRED
cdef unsigned long _MAIN_THREAD

cpdef bint is_main_thread() noexcept

@cython.final
cdef class Budget:
    cdef readonly Memo visits
    cdef public double debt, waste
    cdef public long long patience
    cdef public long long deferred, hot_for

    cpdef bint is_large(self, Pending pending, double limit) except -1

    @cython.locals(worth=double)
    cpdef bint pays_for_plan(self, Pending pending, double limit, name) except -1
    cpdef repay(self, double worth, double limit)

    @cython.locals(loss=double)
    cpdef count_run(self, Pending pending, bint is_new)
    cpdef bint may_defer(self) except -1
