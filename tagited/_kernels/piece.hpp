// One block's rows of a sparse result, whose size is not known beforehand.
#pragma once

#include <cstdint>
#include <vector>

// Aligned, so that threads keep off each other's cache lines.
struct alignas(64) Piece {
    std::vector<int32_t> columns;
    std::vector<double> values;

    void append(int32_t column, double value) {
        columns.push_back(column);
        values.push_back(value);
    }
};
