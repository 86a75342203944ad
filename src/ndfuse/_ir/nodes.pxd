cimport cython
from ndfuse._ir.node cimport Node

cpdef Node cast(Node x, dtype)
cpdef Node view(Node x, layout)
cpdef Node broadcast(Node x, shape)
cpdef Node reshape(Node x, shape)
cpdef Node permute(Node x, axes)

@cython.locals(part=Node)
cpdef Node concat(parts, Py_ssize_t axis)
