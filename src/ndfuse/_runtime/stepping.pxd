cimport cython
from ndfuse._ir.node cimport Node
from ndfuse._ir.pending cimport Pending
from ndfuse._ir.steps cimport expand
from ndfuse._runtime.ledger cimport Ledger

cdef Ledger LEDGER

@cython.locals(member=Node, node=Node, k=Py_ssize_t, number=Py_ssize_t)
cpdef step_through(Pending pending)
cdef _value(Node node)
cdef _settle_copy(Node node)
cdef _compute(Node node)
cdef _own_memory(value, Node node, list operands)

@cython.locals(base=Node, value=Node)
cdef _update(Node node, set wanted)
