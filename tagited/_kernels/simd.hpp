// Short vectors: AVX2 intrinsics, or plain lanes that the compiler maps to SSE2 or NEON.
#pragma once

#include <cstdint>
#if defined(__x86_64__) || defined(_M_X64)
#define TAGITED_X86_64
#include <immintrin.h>
#endif

// Internal linkage, so that the two builds of a function can never stand in for each other.
namespace {

#ifdef __AVX2__

template <typename T> struct Vec;

template <> struct Vec<double> {
    static constexpr int size = 4;
    __m256d v;
    static Vec all(double x) { return {_mm256_set1_pd(x)}; }
    static Vec load(const double* p) { return {_mm256_loadu_pd(p)}; }
    void store(double* p) const { _mm256_storeu_pd(p, v); }
    Vec operator*(Vec o) const { return {_mm256_mul_pd(v, o.v)}; }
    Vec operator/(Vec o) const { return {_mm256_div_pd(v, o.v)}; }
    Vec min(Vec o) const { return {_mm256_min_pd(v, o.v)}; }
    Vec max(Vec o) const { return {_mm256_max_pd(v, o.v)}; }
    Vec plus(Vec x, Vec y) const { return {_mm256_fmadd_pd(x.v, y.v, v)}; }
    static void four_totals(const Vec* x, double* out) {
        __m256d low = _mm256_hadd_pd(x[0].v, x[1].v), high = _mm256_hadd_pd(x[2].v, x[3].v);
        __m256d crossed = _mm256_permute2f128_pd(low, high, 0x21);
        _mm256_storeu_pd(out, _mm256_add_pd(crossed, _mm256_blend_pd(low, high, 0xc)));
    }
};

template <> struct Vec<float> {
    static constexpr int size = 8;
    __m256 v;
    static Vec all(float x) { return {_mm256_set1_ps(x)}; }
    static Vec load(const float* p) { return {_mm256_loadu_ps(p)}; }
    void store(float* p) const { _mm256_storeu_ps(p, v); }
    Vec operator*(Vec o) const { return {_mm256_mul_ps(v, o.v)}; }
    Vec operator/(Vec o) const { return {_mm256_div_ps(v, o.v)}; }
    Vec min(Vec o) const { return {_mm256_min_ps(v, o.v)}; }
    Vec max(Vec o) const { return {_mm256_max_ps(v, o.v)}; }
    Vec plus(Vec x, Vec y) const { return {_mm256_fmadd_ps(x.v, y.v, v)}; }
    static void four_totals(const Vec* x, float* out) {
        __m256 s = _mm256_hadd_ps(_mm256_hadd_ps(x[0].v, x[1].v), _mm256_hadd_ps(x[2].v, x[3].v));
        _mm_storeu_ps(out, _mm_add_ps(_mm256_castps256_ps128(s), _mm256_extractf128_ps(s, 1)));
    }
};

#else

template <typename T> struct Vec {
    static constexpr int size = 16 / sizeof(T);
#ifdef __GNUC__
    typedef T Lanes __attribute__((vector_size(16)));
#else
    typedef T Lanes[size];
#endif
    Lanes v;
    template <typename Lane> static Vec of(Lane lane) {
        Vec result{};
        for (int i = 0; i < size; ++i) result.v[i] = lane(i);
        return result;
    }
    static Vec all(T x) { return of([=](int) { return x; }); }
    static Vec load(const T* p) { return of([=](int i) { return p[i]; }); }
    void store(T* p) const { for (int i = 0; i < size; ++i) p[i] = v[i]; }
    Vec min(Vec o) const { return of([&](int i) { return v[i] < o.v[i] ? v[i] : o.v[i]; }); }
    Vec max(Vec o) const { return of([&](int i) { return v[i] > o.v[i] ? v[i] : o.v[i]; }); }
#ifdef __GNUC__
    Vec operator*(Vec o) const { return {v * o.v}; }
    Vec operator/(Vec o) const { return {v / o.v}; }
    Vec plus(Vec x, Vec y) const { return {v + x.v * y.v}; }
#else
    Vec operator*(Vec o) const { return of([&](int i) { return v[i] * o.v[i]; }); }
    Vec operator/(Vec o) const { return of([&](int i) { return v[i] / o.v[i]; }); }
    Vec plus(Vec x, Vec y) const { return of([&](int i) { return v[i] + x.v[i] * y.v[i]; }); }
#endif
    static void four_totals(const Vec* x, T* out) {
        for (int k = 0; k < 4; ++k) {
            out[k] = 0;
            for (int i = 0; i < size; ++i) out[k] += x[k].v[i];
        }
    }
};

#endif

template <typename T> T total(Vec<T> vector) {
    T lanes[Vec<T>::size];
    vector.store(lanes);
    for (int half = Vec<T>::size / 2; half; half /= 2)
        for (int i = 0; i < half; ++i) lanes[i] += lanes[i + half];
    return lanes[0];
}

// Multiplicative updates drive entries through the denormals, which many processors handle a
// hundred times slower. This flushes them on one thread, and restores the mode on leaving scope.
class FlushDenormals {
#if defined(TAGITED_X86_64)
    unsigned saved = _mm_getcsr();

  public:
    FlushDenormals() { _mm_setcsr(saved | 0x8040); }
    ~FlushDenormals() { _mm_setcsr(saved); }
#elif defined(__aarch64__) && defined(__GNUC__)
    uint64_t saved;

  public:
    FlushDenormals() {
        __asm__ volatile("mrs %0, fpcr" : "=r"(saved));
        __asm__ volatile("msr fpcr, %0" : : "r"(saved | 1 << 24));
    }
    ~FlushDenormals() { __asm__ volatile("msr fpcr, %0" : : "r"(saved)); }
#endif
};

}  // namespace
