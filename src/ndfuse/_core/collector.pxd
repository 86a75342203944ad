from ndfuse._core cimport intrinsics

cpdef leave_to_counting(tuple parts)
cpdef leave_tree_to_counting(tree)
