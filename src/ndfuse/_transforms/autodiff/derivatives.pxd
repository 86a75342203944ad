cimport cython
from ndfuse._ir.node cimport Node
from ndfuse._ir.bind cimport keeper

cdef Py_ssize_t _SHORTEST_STRETCH, _LONGEST_STRETCH, _MAX_THIN_ROWS

@cython.final
cdef class ThinProduct:
    cdef public object rows, shape, view

@cython.final
cdef class _ThinSum:
    cdef list factors
    cdef readonly object rows, shape

    cdef Node total(self, bint is_turned)

    @cython.locals(kept=Node, x=Node, parts=list)
    cdef Node _stacked(self, Py_ssize_t side)

@cython.final
cdef class _SmallReads:
    cdef list amounts, offsets
    cdef object layout

cpdef bint is_small_read(Node part, Node base) except -1
cpdef bint is_thin(Node product, Node matrix, Py_ssize_t side) except -1

@cython.final
cdef class Derivatives:
    cdef set _active
    cdef dict _keepers, _reads, _thin
    cdef bint _is_dynamic
    cdef list _fresh
    cdef Py_ssize_t _stretch
    cdef object _last_stop

    cpdef Node get(self, Node x)

    @cython.locals(kept=Node)
    cdef Node _so_far(self, Node x)

    @cython.locals(k=Py_ssize_t)
    cpdef add(self, values, amounts)
    cdef add_to(self, Node x, Node amount)

    @cython.locals(base=Node, total=Node)
    cpdef bint add_small_read(self, primitive, tuple inputs, layout, Node amount) except -1

    @cython.locals(reads=_SmallReads)
    cdef bint _joins_reads(self, Node base, layout, Node amount) except -1

    cpdef add_thin(self, Node x, ThinProduct product, Node left, Node right)

    @cython.locals(products=_ThinSum, groups=dict)
    cpdef pass_to_base(self, Node view, Node base, layout)

    @cython.locals(products=_ThinSum)
    cpdef list take_thin(self, Node x)

    @cython.locals(products=_ThinSum, groups=dict)
    cdef _join(self, Node x, view, shape, rows, list factors)
    cdef _add_products(self, Node x, view, _ThinSum products)
    cpdef drop(self, Node x)

    @cython.locals(kept=Node, x=Node)
    cpdef pace(self, kind, Node result, Py_ssize_t length)
