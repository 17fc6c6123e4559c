// Helpers in CUDA C, for sm_75 and later. They need no header. emit/dialect.h describes this format.

//@ type : uchar : scalar
typedef unsigned char uchar;
//@ type : ushort : scalar
typedef unsigned short ushort;
//@ type : uint : scalar
typedef unsigned int uint;
//@ type : ulong : scalar
typedef unsigned long ulong;
//@ type : mask : scalar
typedef bool mask;
//@ word : * : scalar
typedef uint $H;

//@ as : float : scalar
#define $H __int_as_float
//@ as : int : scalar
#define $H __float_as_int
//@ as : double : scalar
#define $H __longlong_as_double
//@ as : long : scalar
#define $H(x) ((long)__double_as_longlong(x))

//@ ceil floor round rint trunc sqrt rsqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh \
    cosh tanh asinh acosh atanh erf erfc fmod pow atan2 fma fabs copysign : float double : scalar
#define $H $O$f
//@ maxnum : float double : scalar
#define $H fmax$f
//@ minnum : float double : scalar
#define $H fmin$f
//@ maximum : float : scalar : __CUDA_ARCH__ >= 800
TW_INLINE float $H(float a, float b) { float r; asm("max.NaN.f32 %0, %1, %2;" : "=f"(r) : "f"(a), "f"(b)); return r; }
//@ minimum : float : scalar : __CUDA_ARCH__ >= 800
TW_INLINE float $H(float a, float b) { float r; asm("min.NaN.f32 %0, %1, %2;" : "=f"(r) : "f"(a), "f"(b)); return r; }
//@ clz : int : scalar
#define $H __clz
//@ popcount : int : scalar
#define $H __popc

//@ from_f16 : float : scalar
TW_INLINE float $H(ushort h) { float r; asm("cvt.f32.f16 %0, %1;" : "=f"(r) : "h"(h)); return r; }
//@ to_f16 : float : scalar
TW_INLINE ushort $H(float x) { ushort r; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(r) : "f"(x)); return r; }
//@ to_bf16 : float : scalar : __CUDA_ARCH__ >= 800
TW_INLINE ushort $H(float x) { ushort r; asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(r) : "f"(x)); return r; }

//@ swap : * : scalar
// The last warp of a workgroup may be short.
TW_INLINE $T $H($T x, int distance, uint threads) {
  const bool is_full = threads % 32 == 0 || threadIdx.x < threads / 32 * 32;
  return __shfl_xor_sync(is_full ? ~0u : (1u << threads % 32) - 1, x, distance);
}
//@ report : uint : scalar
#define $H(status, id) atomicMin(status, (uint)(id))
