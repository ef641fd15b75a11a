"""What the processor and the OpenMP runtime offer."""

cdef extern from *:
    """
    #ifdef _OPENMP
    #include <omp.h>
    static bool may_use_threads = true;
    static int openmp_threads(void) { return may_use_threads ? omp_get_max_threads() : 0; }
    #else
    static int openmp_threads(void) { return 0; }
    #endif

    /* A forked child waits for ever on workers that it did not inherit. GCC's runtime can end
       them beforehand. LLVM's can only shut down altogether, so there the child does without. */
    #if !defined(_OPENMP) || defined(_WIN32)
    static void stop_pool(void) {}
    #else
    #include <dlfcn.h>
    #include <pthread.h>
    /* The headers cannot say which it is: conda-forge installs LLVM's under the name of GCC's. */
    static bool runtime_is_llvm(void) {
        Dl_info runtime;
        if (!dladdr((void*)omp_get_max_threads, &runtime)) return true;
        void* library = dlopen(runtime.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
        return !library || dlsym(library, "__kmpc_fork_call");
    }
    static const bool is_llvm = runtime_is_llvm();
    static const int on_fork = pthread_atfork(NULL, NULL, [] { may_use_threads &= !is_llvm; });
    static void stop_pool(void) {
        if (!is_llvm) omp_pause_resource_all(omp_pause_soft);
    }
    #endif

    #if defined(_OPENMP) && _OPENMP >= 201307
    static int threads_are_bound(void) { return omp_get_proc_bind() != omp_proc_bind_false; }
    #else
    static int threads_are_bound(void) { return 0; }
    #endif

    #if defined(_MSC_VER) && defined(_M_X64)
    #include <intrin.h>
    static int avx2_and_fma(void) {
        int basic[4], extended[4];
        const int fma_xsave_avx = 1 << 12 | 1 << 27 | 1 << 28;
        __cpuid(basic, 1);
        __cpuidex(extended, 7, 0);
        return (basic[2] & fma_xsave_avx) == fma_xsave_avx && (_xgetbv(0) & 6) == 6
            && (extended[1] & 1 << 5);
    }
    #elif defined(__x86_64__)
    static int avx2_and_fma(void) {
        return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    }
    #else
    static int avx2_and_fma(void) { return 0; }
    #endif
    """
    int openmp_threads()
    int threads_are_bound()
    void stop_pool()
    int avx2_and_fma()


def has_avx2():
    """Whether the processor and the system support AVX2 and FMA."""
    return avx2_and_fma() != 0


def max_threads():
    """OpenMP's present limit on threads, or 0 where OpenMP cannot be used."""
    return openmp_threads()


def binds_threads():
    """Whether OpenMP was told to pin its threads, which narrows the calling thread's affinity."""
    return threads_are_bound() != 0


def release_threads():
    """End this thread's idle OpenMP workers. The next parallel region starts new ones."""
    stop_pool()
