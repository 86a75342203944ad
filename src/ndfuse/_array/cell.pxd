cimport cython
from ndfuse._backends.cpu.memory cimport HostBuffer
from ndfuse._core cimport intrinsics
from ndfuse._core.mode cimport Mode, current_mode
from ndfuse._ir.node cimport Node, next_serial
from ndfuse._runtime.cuts cimport advance
from ndfuse._runtime.evaluate cimport evaluate
from ndfuse._runtime.ledger cimport Ledger

cdef Ledger LEDGER

@cython.freelist(64)
cdef class Cell:
    cdef object __weakref__
    cdef public long long born
    cdef public object exports, host, owner, shared
    cdef public Node node

    cpdef bint is_seen_elsewhere(self) except -1

    @cython.locals(mode=Mode)
    cpdef assign(self, Node node)
    cpdef hold(self, Node node, host=*)
    cpdef Node current(self)
    cpdef readable(self, view=*)

    @cython.locals(node=Node)
    cpdef evaluated_host(self)
    cpdef before_write(self, view=*)
    cpdef writable(self, view=*)

    @cython.locals(node=Node, mode=Mode)
    cpdef private_host(self)

@cython.locals(cell=Cell)
cpdef Cell cell_holding(Node node)
cpdef keep_for_good(Node node)

@cython.locals(node=Node)
cpdef Node leaf(host)

@cython.locals(node=Node)
cpdef plain_buffer(Cell cell)
