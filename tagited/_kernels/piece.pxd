from libc.stdint cimport int32_t
from libc.string cimport memcpy
from libcpp.vector cimport vector


cdef extern from "piece.hpp" nogil:
    cdef cppclass Piece:
        vector[int32_t] columns
        vector[double] values
        void append(int32_t column, double value) except +


cdef inline tuple concatenate(vector[Piece]& pieces, empty):
    """Return the columns and the values end to end. `empty` is NumPy's."""
    cdef size_t i, size = 0, start = 0
    for i in range(pieces.size()):
        size += pieces[i].columns.size()
    arrays = empty(size, "int32"), empty(size, "float64")
    cdef int32_t[::1] columns = arrays[0]
    cdef double[::1] values = arrays[1]
    for i in range(pieces.size()):
        size = pieces[i].columns.size()
        if size:
            memcpy(&columns[start], pieces[i].columns.data(), size * sizeof(int32_t))
            memcpy(&values[start], pieces[i].values.data(), size * sizeof(double))
        start += size
    return arrays
