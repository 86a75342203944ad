cimport cython
from ndfuse._array.gate cimport Gated

cdef Gated _ASTYPE, _COPY, _FLATTEN
cdef _one_or_many(tuple arguments)
