cimport cython
from ndfuse._core cimport intrinsics
from ndfuse._array.cell cimport Cell, cell_holding
from ndfuse._array.state cimport ArrayState, Form, form_of, new_array
from ndfuse._core.mode cimport Mode
from ndfuse._ir.bind cimport keeper
from ndfuse._ir.node cimport Node
from ndfuse._ir.scripts cimport Script
from ndfuse._ir.steps cimport number_node
from ndfuse._runtime.cuts cimport advance

cdef object STALE

@cython.final
cdef class Outcome:
    cdef public Script script
    cdef public list arrays, filled, owners, written
    cdef public object device, function, tree
    cdef public bint is_fresh

    @cython.locals(cells=list, arrays=list, cell=Cell, form=Form, kept=Node, node=Node, k=Py_ssize_t)
    cpdef repeat(self, tuple operands, list given, Mode mode)

cdef _write(ArrayState x, Node node, Mode mode)
cdef _rebuilt(tree, list arrays)
