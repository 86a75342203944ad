cimport cython
from ndfuse._core cimport intrinsics
from ndfuse._core.mode cimport Mode, current_mode
from ndfuse._ir.node cimport Node, apply_operation, pending_ancestors
from ndfuse._ir.operation cimport Operation, call_operation

cpdef Node number_node(value, dtype)

@cython.locals(k=Py_ssize_t)
cdef list _variables(Operation operation, tuple inputs, tuple numbers)

@cython.locals(node=Node, x=Node, variables=dict)
cpdef Operation as_call(list steps, list inputs, list numbers, tuple params)

@cython.locals(recorders=tuple, node=Node)
cpdef Node apply_call(Operation operation, tuple inputs, tuple numbers)

@cython.locals(step=Operation, operands=tuple)
cpdef Node apply_steps(Operation operation, list variables)
cpdef Node apply_step(Operation step, tuple inputs)

@cython.locals(step=Operation, operands=tuple, node=Node)
cpdef list expand(Node call)
cpdef bint is_elementwise_work(Node node) except -1
