// The inner loops, over a short run of nonzeros.
//
// Each loop takes the rank a chunk at a time. A chunk's length is known at compile time, so its
// loadings and sums stay in registers while the nonzeros stream past.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "simd.hpp"

#ifdef __GNUC__
#define UNROLLED _Pragma("GCC unroll 16")
#define INNER_LOOP __attribute__((flatten, noinline))
#define PREFETCH __builtin_prefetch
#else
#define UNROLLED
#define INNER_LOOP
#define PREFETCH(place)
#endif

namespace {

constexpr int MAX_TILE = 128;
constexpr int MAX_CHUNK = 7;  // vectors; two chunks and two temporaries fill 16 registers

// Calls visit(std::integral_constant(length)), for a length from 1 to MOST.
template <int MOST, typename Visit> void with_length(int length, Visit visit) {
    if constexpr (MOST > 1)
        if (length < MOST) return with_length<MOST - 1>(length, visit);
    visit(std::integral_constant<int, MOST>());
}

// Calls visit(length, first column) on chunks of nearly equal length.
template <typename T, int MOST = MAX_CHUNK, typename Visit>
void for_each_chunk(ptrdiff_t width, Visit visit) {
    int left = int(width / Vec<T>::size);
    for (int n_chunks = (left + MOST - 1) / MOST; n_chunks; --n_chunks) {
        int length = n_chunks == 1 ? left : (left + n_chunks - 1) / n_chunks;
        ptrdiff_t column = width - ptrdiff_t(left) * Vec<T>::size;
        with_length<MOST>(length, [&](auto n) { visit(n, column); });
        left -= length;
    }
}

template <typename T, int N> struct Chunk {
    using V = Vec<T>;
    V v[N];
    template <typename Part> static Chunk of(Part part) {
        Chunk chunk;
        UNROLLED for (int k = 0; k < N; ++k) chunk.v[k] = part(k);
        return chunk;
    }
    static Chunk load(const T* p) { return of([=](int k) { return V::load(p + k * V::size); }); }
    void store(T* p) const { UNROLLED for (int k = 0; k < N; ++k) v[k].store(p + k * V::size); }
    Chunk operator*(const Chunk& o) const { return of([&](int k) { return v[k] * o.v[k]; }); }
    Chunk operator*(V x) const { return of([&](int k) { return v[k] * x; }); }
    Chunk plus(const Chunk& x, V y) const { return of([&](int k) { return v[k].plus(x.v[k], y); }); }
    void add_to(T* p, V scale) const {
        UNROLLED for (int k = 0; k < N; ++k)
            V::load(p + k * V::size).plus(v[k], scale).store(p + k * V::size);
    }
};

// π as the product of the codes' rows in the stack. MODES is 0 if it is known only at run time.
template <typename T, int MODES> struct Products {
    static constexpr int max_chunk = MAX_CHUNK;
    const T* stack;
    const int32_t* codes;
    const int64_t* offsets;  // the first is 0
    ptrdiff_t width;
    int run_time_modes;

    int n_modes() const { return MODES ? MODES : run_time_modes; }
    ptrdiff_t place(int j, int mode) const {
        return ((mode ? offsets[mode] : 0) + codes[j * n_modes() + mode]) * width;
    }
    template <int N> Chunk<T, N> pi(int j, ptrdiff_t column) const {
        auto product = Chunk<T, N>::load(stack + place(j, 0) + column);
        for (int mode = 1; mode < n_modes(); ++mode)
            product = product * Chunk<T, N>::load(stack + place(j, mode) + column);
        return product;
    }
    template <int N> void prefetch(int, ptrdiff_t) const {}
};

// π as stored for a row that is swept many times.
template <typename T> struct Stored {
    static constexpr int max_chunk = 2 * MAX_CHUNK;  // it takes no registers itself
    const T* rows;
    ptrdiff_t width;

    template <int N> Chunk<T, N> pi(int j, ptrdiff_t column) const {
        return Chunk<T, N>::load(rows + j * width + column);
    }
    // Asks for the next tile's π, which in a long row has left the nearer caches.
    template <int N> void prefetch(int j, ptrdiff_t column) const {
        UNROLLED for (int k = 0; k < N; k += 2) PREFETCH(rows + j * width + column + k * Vec<T>::size);
    }
};

// out[j] = π_j
template <typename T, typename Source> INNER_LOOP void gather(Source source, int size, T* out) {
    for_each_chunk<T>(source.width, [=](auto n, ptrdiff_t column) {
        for (int j = 0; j < size; ++j)
            source.template pi<n.value>(j, column).store(out + j * source.width + column);
    });
}

// out[j] = π_j·x, and zeros up to a multiple of four.
template <typename T, typename Source>
INNER_LOOP void dots(Source source, int size, const T* x, T* out) {
    using V = Vec<T>;
    V sums[MAX_TILE + 3];
    for_each_chunk<T, Source::max_chunk>(source.width, [=, &sums](auto n, ptrdiff_t column) {
        auto part = Chunk<T, n.value>::load(x + column);
        for (int j = 0; j < size; ++j) {
            V even = column ? sums[j] : V::all(0), odd = V::all(0);
            auto pi = source.template pi<n.value>(j, column);
            UNROLLED for (int k = 0; k < n.value; ++k) {
                V& sum = k % 2 && n.value > MAX_CHUNK ? odd : even;
                sum = sum.plus(pi.v[k], part.v[k]);
            }
            sums[j] = n.value > MAX_CHUNK ? even.plus(odd, V::all(1)) : even;
        }
    });
    for (int k = 0; k < 3; ++k) sums[size + k] = V::all(0);
    for (int j = 0; j < size; j += 4) V::four_totals(sums + j, out + j);
}

// sum += weights[j] π_j, on one chunk
template <typename T, int N, typename Source>
inline void add_term(
    const Source& source, int j, int size, ptrdiff_t column, const T* weights, Chunk<T, N>& sum
) {
    source.template prefetch<N>(j + size, column);
    sum = sum.plus(source.template pi<N>(j, column), Vec<T>::all(weights[j]));
}

// out += Σ weights[j] π_j
template <typename T, typename Source>
INNER_LOOP void accumulate(Source source, int size, const T* weights, T* out) {
    for_each_chunk<T, Source::max_chunk>(source.width, [=](auto n, ptrdiff_t column) {
        using C = Chunk<T, n.value>;
        // Each addition waits for the last, so a short chunk keeps several sums in turn.
        constexpr int N_SUMS = n.value < 3 ? 4 / n.value : 1;
        C sums[N_SUMS] = {C::load(out + column)};
        int j = 0;
        for (; j + N_SUMS <= size; j += N_SUMS) {
            UNROLLED for (int k = 0; k < N_SUMS; ++k)
                add_term(source, j + k, size, column, weights, sums[k]);
        }
        for (; j < size; ++j) add_term(source, j, size, column, weights, sums[0]);
        UNROLLED for (int k = 1; k < N_SUMS; ++k) sums[0] = sums[0].plus(sums[k], Vec<T>::all(1));
        sums[0].store(out + column);
    });
}

// Adds weights[j] π_j * b to `out`, and to the sums of each of j's codes.
template <typename T, typename Source>
INNER_LOOP void scatter(Source source, int size, const T* weights, const T* b, T* out, T* sums) {
    for_each_chunk<T>(source.width, [=](auto n, ptrdiff_t column) {
        using C = Chunk<T, n.value>;
        auto sum = C::load(out + column);
        for (int j = 0; j < size; ++j) {
            auto share = source.template pi<n.value>(j, column) * C::load(b + column);
            auto weight = Vec<T>::all(weights[j]);
            sum = sum.plus(share, weight);
            for (int mode = 0; mode < source.n_modes(); ++mode)
                share.add_to(sums + source.place(j, mode) + column, weight);
        }
        sum.store(out + column);
    });
}

}  // namespace
