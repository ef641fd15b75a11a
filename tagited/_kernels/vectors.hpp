// Elementwise steps on vectors of `width` entries: the rank, padded to whole SIMD vectors.
#pragma once

#include <cmath>
#include <cstddef>

#include "simd.hpp"

namespace {

template <typename T> struct Vectors {
    using V = Vec<T>;
    ptrdiff_t width;

    // out = x * y + shift; out may be x or y.
    void multiply(const T* x, const T* y, T shift, T* out) const {
        for (ptrdiff_t r = 0, n = width; r < n; r += V::size)
            V::all(shift).plus(V::load(x + r), V::load(y + r)).store(out + r);
    }

    // out = x + scale y; out may be x or y.
    void add_scaled(const T* x, T scale, const T* y, T* out) const {
        for (ptrdiff_t r = 0, n = width; r < n; r += V::size)
            V::load(x + r).plus(V::all(scale), V::load(y + r)).store(out + r);
    }

    // out = x + momentum (x − previous), but at least x / 2, which keeps it positive.
    void extrapolate(const T* x, const T* previous, T momentum, T* out) const {
        for (ptrdiff_t r = 0, n = width; r < n; r += V::size) {
            V now = V::load(x + r), step = now.plus(V::all(-1), V::load(previous + r));
            now.plus(V::all(momentum), step).max(now * V::all(T(0.5))).store(out + r);
        }
    }

    T dot(const T* x, const T* y) const {
        V sum = V::all(0);
        for (ptrdiff_t r = 0; r < width; r += V::size)
            sum = sum.plus(V::load(x + r), V::load(y + r));
        return total(sum);
    }

    // Σ x² / scale
    T scaled_square(const T* x, const T* scale) const {
        V sum = V::all(0);
        for (ptrdiff_t r = 0; r < width; r += V::size)
            sum = sum.plus(V::load(x + r), V::load(x + r) / V::load(scale + r));
        return total(sum);
    }

    // max |min(b, 1 − Φ)|, which is zero where the KKT conditions hold.
    T kkt_violation(const T* b, const T* phi) const {
        V least = V::all(0), most = least;
        for (ptrdiff_t r = 0; r < width; r += V::size) {
            V gap = V::load(b + r).min(V::all(1).plus(V::all(-1), V::load(phi + r)));
            least = least.min(gap), most = most.max(gap);
        }
        T lanes[V::size], result = 0;
        most.max(least * V::all(-1)).store(lanes);
        for (T lane : lanes) result = lane > result ? lane : result;
        return result;
    }
};

}  // namespace
