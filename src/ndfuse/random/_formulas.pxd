from ndfuse.random._draws cimport Draw

cdef object FLOAT64, NORMAL, UNIFORM

cdef _affine(Draw d, x, scale, offset)
cdef _exponential(Draw d)
cdef _normal(Draw d)
