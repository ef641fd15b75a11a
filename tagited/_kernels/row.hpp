// The arithmetic on one row's nonzeros, which every kernel shares.
//
// Nonzero j has the count x_j, the product π_j of its codes' rows in the stack, and, for loadings
// b, the mean m_j = b·π_j.
#pragma once

#include <algorithm>
#include <cmath>

#include "tile.hpp"
#include "vectors.hpp"

namespace {

struct Entries {
    const int64_t* indptr;
    const int32_t* codes;  // (nonzeros, n_modes)
    const double* counts;
    const int64_t* offsets;  // where each mode's codes start in the stack
    int n_modes;
    double floor;  // the least mean that is divided by
};

template <typename T> class Row : public Vectors<T> {
    static constexpr int TILE_BYTES = 14 << 10;  // of π, so that a tile stays in the L1 cache

    FlushDenormals flush;
    Entries entries;
    const T* stack;
    T* cache;
    ptrdiff_t capacity, tile;
    int64_t begin, end;
    bool cached;
    T means[MAX_TILE], weights[MAX_TILE], pulls[MAX_TILE];

  public:
    using Vectors<T>::width;

    // The cache holds π for `capacity` nonzeros.
    void open(Entries entries_, const T* stack_, ptrdiff_t width_, T* cache_, ptrdiff_t capacity_) {
        entries = entries_, stack = stack_, width = width_, cache = cache_, capacity = capacity_;
        tile = std::clamp<ptrdiff_t>(TILE_BYTES / (4 * width * sizeof(T)) * 4, 8, MAX_TILE);
    }

    void select(ptrdiff_t row) {
        begin = entries.indptr[row], end = entries.indptr[row + 1], cached = false;
    }

    // Stores π, if it fits, for the many calls of `phi` or `curvature` that follow.
    void keep() {
        if (end - begin > capacity) return;
        from_stack([&](auto source, int64_t first, int size) {
            gather(source, size, cache + (first - begin) * width);
        });
        cached = true;
    }

    // out = Φ = Σ x_j π_j / m_j
    void phi(const T* b, T* out) {
        clear(out);
        from_cache([&](auto source, int64_t first, int size) {
            weigh(source, first, size, b);
            accumulate(source, size, weights, out);
        });
    }

    // out = Σ x_j π_j (π_j·v) / m_j², the Hessian of the row's objective times v.
    void curvature(const T* b, const T* v, T* out) {
        clear(out);
        from_cache([&](auto source, int64_t first, int size) {
            weigh(source, first, size, b);
            dots(source, size, v, pulls);
            for (int j = 0; j < size; ++j) weights[j] *= pulls[j] / means[j];
            accumulate(source, size, weights, out);
        });
    }

    // Adds each nonzero's events by component, x_j b * π_j / m_j, to the sums of its codes.
    // Their total is out = b * Φ.
    void apportion(const T* b, T* out, T* sums) {
        clear(out);
        from_stack([&](auto source, int64_t first, int size) {
            weigh(source, first, size, b);
            scatter(source, size, weights, b, out, sums);
        });
    }

    // Σ x_j log m_j
    double likelihood(const T* b) {
        double total = 0;
        from_stack([&](auto source, int64_t first, int size) {
            weigh(source, first, size, b);
            for (int j = 0; j < size; ++j)
                total += entries.counts[first + j] * std::log(means[j]);
        });
        return total;
    }

    // out = Σ x_j π_j
    void weighted_sum(T* out) {
        clear(out);
        from_stack([&](auto source, int64_t first, int size) {
            for (int j = 0; j < size; ++j) weights[j] = T(entries.counts[first + j]);
            accumulate(source, size, weights, out);
        });
    }

    // Adds x_j v to the sums of each nonzero's code, in a row with one mode.
    void spread(const T* v, T* sums) const {
        const int32_t* codes = entries.codes;
        const double* counts = entries.counts;
        const int64_t first = begin, last = end, n = width;
        for_each_chunk<T>(width, [=](auto length, ptrdiff_t column) {
            auto part = Chunk<T, length.value>::load(v + column);
            for (int64_t j = first; j < last; ++j)
                part.add_to(sums + codes[j] * n + column, Vec<T>::all(T(counts[j])));
        });
    }

  private:
    // Calls visit(source of π, first nonzero, size) on each tile of the row.
    template <typename Visit> void from_stack(Visit visit) const {
        const int n_modes = entries.n_modes;
        const int64_t* offsets = entries.offsets;
        for (int64_t first = begin; first < end; first += tile) {
            const int32_t* codes = entries.codes + first * n_modes;
            int size = int(std::min<int64_t>(tile, end - first));
            if (n_modes == 2) visit(Products<T, 2>{stack, codes, offsets, width, 2}, first, size);
            else if (n_modes == 1) visit(Products<T, 1>{stack, codes, offsets, width, 1}, first, size);
            else visit(Products<T, 0>{stack, codes, offsets, width, n_modes}, first, size);
        }
    }

    template <typename Visit> void from_cache(Visit visit) const {
        if (!cached) return from_stack(visit);
        for (int64_t first = begin; first < end; first += tile) {
            int size = int(std::min<int64_t>(tile, end - first));
            visit(Stored<T>{cache + (first - begin) * width, width}, first, size);
        }
    }

    // weights_j = x_j / m_j
    template <typename Source> void weigh(Source source, int64_t first, int size, const T* b) {
        const double* __restrict counts = entries.counts + first;
        const T floor = T(entries.floor);
        dots(source, size, b, means);
        for (int j = 0; j < size; ++j) {
            means[j] = means[j] > floor ? means[j] : floor;
            weights[j] = T(counts[j]) / means[j];
        }
    }

    void clear(T* out) const {
        for (ptrdiff_t r = 0, n = width; r < n; r += Vec<T>::size) Vec<T>::all(0).store(out + r);
    }
};

}  // namespace
