"""What generated code may assume of a device, and the preludes that make one C text CUDA C or OpenCL C."""

from __future__ import annotations

from typing import NamedTuple

PACK_BYTES = 16  # the widest load, and so the alignment of every buffer that a kernel gets


class Dialect(NamedTuple):
    """`options` must be given to the compiler."""

    prelude: str
    options: tuple[str, ...]


CUDA = Dialect(
    r"""
typedef signed char i8; typedef short i16; typedef int i32; typedef long long i64;
typedef unsigned char u8; typedef unsigned short u16; typedef unsigned int u32; typedef unsigned long long u64;
typedef float f32; typedef double f64; typedef float2 c64; typedef double2 c128;
#define KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads)
#define INLINE __device__ __forceinline__
#define OUTLINED __device__ __noinline__
#define GLOBAL
#define SHARED __shared__
#define TABLE __device__ const
#define RESTRICT __restrict__
#define ALIGNED(bytes) __align__(bytes)
#define THREAD threadIdx.x
#define BLOCK blockIdx.x
#define BLOCKS gridDim.x
#define BARRIER __syncthreads()
#define SHUFFLE(x, thread) __shfl_sync(0xFFFFFFFF, x, thread)
#define MATH_f32(name) name##f
#define MATH_f64(name) name
#define MAKE_c64 make_float2
#define MAKE_c128 make_double2
#define FROM_BITS_f32(x) __uint_as_float(x)
#define FROM_BITS_f64(x) __longlong_as_double((i64)(x))
#define BITS_f32(x) __float_as_uint(x)
#define BITS_f64(x) (u64)__double_as_longlong(x)
#define CTLZ_u32(x) __clz((i32)(x))
#define CTLZ_u64(x) __clzll((i64)(x))
#define CTPOP_u32 __popc
#define CTPOP_u64 __popcll
#define ATOMIC_ADD_u32 atomicAdd
#define ATOMIC_ADD_u64 atomicAdd
#define ATOMIC_MAX atomicMax
#define ATOMIC_EXCHANGE atomicExch
// The instructions drop the sign of a NaN.
INLINE f32 from_half(u16 bits) {
  f32 x; asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return __uint_as_float(__float_as_uint(x) | (u32)(bits & 0x8000) << 16);
}
INLINE u16 to_half(f32 x) {
  u16 bits; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits | (u16)(__float_as_uint(x) >> 16 & 0x8000);
}
""",
    ("--std=c++17", "--fmad=false", "--prec-div=true", "--prec-sqrt=true", "--ftz=false", "--disable-warnings"),
)

OPENCL = Dialect(
    r"""
#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double f64; typedef double2 c128;
#endif
#ifdef cl_khr_int64_base_atomics
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#endif
typedef char i8; typedef short i16; typedef int i32; typedef long i64;
typedef uchar u8; typedef ushort u16; typedef uint u32; typedef ulong u64;
typedef float f32; typedef float2 c64;
#define KERNEL(threads) __kernel __attribute__((reqd_work_group_size(threads, 1, 1))) void
#define INLINE static inline
#define OUTLINED static __attribute__((noinline))
#define GLOBAL __global
#define SHARED __local
#define TABLE __constant
#define RESTRICT restrict
#define ALIGNED(bytes) __attribute__((aligned(bytes)))
#define THREAD get_local_id(0)
#define BLOCK get_group_id(0)
#define BLOCKS get_num_groups(0)
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE)
#define MATH_f32(name) name
#define MATH_f64(name) name
#define MAKE_c64(x, y) ((float2)(x, y))
#define MAKE_c128(x, y) ((double2)(x, y))
#define FROM_BITS_f32 as_float
#define FROM_BITS_f64 as_double
#define BITS_f32 as_uint
#define BITS_f64 as_ulong
#define CTLZ_u32 clz
#define CTLZ_u64 clz
#define CTPOP_u32 popcount
#define CTPOP_u64 popcount
#define ATOMIC_ADD_u32 atomic_add
#define ATOMIC_ADD_u64 atom_add
#define ATOMIC_MAX atomic_max
#define ATOMIC_EXCHANGE atomic_xchg
// vload_half and vstore_half would need a pointer of another type to the bits, which has given zeros on PoCL.
INLINE f32 from_half(u16 bits) {
  u32 size = bits & 0x7FFF, wide = (size << 13) + (size < 0x7C00 ? 0x38000000 : 0x70000000);
  return as_float((u32)(bits >> 15) << 31 | (size < 0x400 ? as_uint((f32)size * 0x1p-24f) : wide));
}
INLINE u16 to_half(f32 x) {
  u32 size = as_uint(x) & 0x7FFFFFFF, normal = min((size - 0x38000000 + 0xFFF + (size >> 13 & 1)) >> 13, 0x7C00u);
  u32 subnormal = as_uint(as_float(size) + 0.5f) - 0x3F000000;  // the last place of 0.5 is that of a subnormal half
  u32 nan = 0x7E00 | (size >> 13 & 0x3FF);
  return (u16)(as_uint(x) >> 31 << 15 | (size > 0x7F800000 ? nan : size < 0x38800000 ? subnormal : normal));
}
""",
    ("-cl-std=CL1.2", "-w"),
)


class Target(NamedTuple):
    """The defaults hold for every CUDA device. Half floats are only stored, which every device can do."""

    threads: int = 256  # in each block; a power of two
    shared_bytes: int = 48 << 10  # for each block
    argument_bytes: int = 4096
    has_float64: bool = True
    has_long_atomics: bool = True
    rounds_division: bool = True  # whether float32 quotients and square roots are correctly rounded
    has_shuffles: bool = True  # whether the threads of a warp can read each other's registers
    has_registers: bool = True  # for each thread; on a CPU, what a thread keeps across a barrier is in memory
