#if defined(__AVX512F__) && defined(__AVX512DQ__) && defined(__AVX512BW__) && defined(__AVX512VL__) && defined(__BMI2__)
#define TW_X86_LANES 16
#elif defined(__AVX2__) && defined(__FMA__) && defined(__F16C__)
#define TW_X86_LANES 8
#elif defined(__SSE2__)
#define TW_X86_LANES 4
#else
#define TW_X86_LANES 0
#endif
#define TW_AVX512 (TW_X86_LANES >= 16)
#define TW_AVX2 (TW_X86_LANES >= 8)
#define TW_SSE2 (TW_X86_LANES >= 4)
#ifdef __clang__
#define TW_GCC 0
#else
#define TW_GCC 1
#endif
#define TW_INLINE static inline __attribute__((always_inline))
#define TW_OUTLINE static __attribute__((noinline))
/* PoCL gives each workgroup its own local arrays only inside the kernel, so their addresses must not reach a call. */
#define TW_local_OUTLINE TW_INLINE
