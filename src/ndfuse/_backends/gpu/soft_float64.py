"""float64 for OpenCL devices that have none: OpenCL C that holds each number as its bits, and computes with integers.

Every operation is correctly rounded, subnormals included, so such a device gives the same results as any other.
"""

OPERATORS = {"+": "soft_add", "-": "soft_subtract", "*": "soft_multiply", "/": "soft_divide"}

# A digit string is *sticky* if its lowest bit is set whenever any lower ones were dropped. That is enough for rounding.
SOURCE = r"""
#undef FROM_BITS_f64
#undef BITS_f64
#undef MAKE_c128
#undef MATH_f64
#define f64 u64
#define c128 ulong2
#define FROM_BITS_f64(x) (x)
#define BITS_f64(x) (x)
#define MAKE_c128(x, y) ((ulong2)(x, y))
#define MATH_f64(name) soft_##name
#define SOFT_SIGN 0x8000000000000000UL
#define SOFT_INFINITY 0x7FF0000000000000UL
#define SOFT_NAN 0x7FF8000000000000UL
#define SOFT_ONE 0x3FF0000000000000UL
#define SOFT_ALL_WHOLE 0x4330000000000000UL

INLINE u64 soft_fabs(u64 x) { return x & ~SOFT_SIGN; }
INLINE u64 soft_copysign(u64 x, u64 y) { return soft_fabs(x) | (y & SOFT_SIGN); }
INLINE bool soft_is_nan(u64 x) { return soft_fabs(x) > SOFT_INFINITY; }
INLINE bool soft_is_regular(u64 x) { return soft_fabs(x) - 1 < SOFT_INFINITY - 1; }  // finite, and not zero
INLINE bool soft_are_ordered(u64 x, u64 y) { return !soft_is_nan(x) && !soft_is_nan(y); }
INLINE i64 soft_rank(u64 x) { return x & SOFT_SIGN ? -(i64)soft_fabs(x) : (i64)x; }

// A regular magnitude is digits * 2^exponent, where the top bit of the digits is set.
INLINE u64 soft_digits(u64 magnitude, i32 fraction_bits, i32 bias, i32* exponent) {
  i32 field = (i32)(magnitude >> fraction_bits);
  u64 digits = magnitude - ((u64)max(field - 1, 0) << fraction_bits);
  i32 zeros = (i32)clz(digits);
  *exponent = max(field, 1) - bias - fraction_bits - zeros;
  return digits << zeros;
}
INLINE u64 soft_unpack(u64 x, i32* exponent) { return soft_digits(soft_fabs(x), 52, 1023, exponent); }

// The magnitude nearest to digits * 2^exponent. Sticky digits must have at least 55 significant bits.
INLINE u64 soft_nearest(u64 digits, i32 exponent, i32 fraction_bits, i32 bias) {
  if (!digits) return 0;
  i32 zeros = (i32)clz(digits), field = exponent - zeros + 63 + bias;
  i32 dropped = 63 - fraction_bits + max(1 - field, 0);
  if (field > 2 * bias) return (u64)(2 * bias + 1) << fraction_bits;
  if (dropped > 64) return 0;
  digits <<= zeros;
  u64 kept = digits >> (dropped - 1) >> 1, rest = digits << (64 - dropped);
  kept += rest > SOFT_SIGN - (kept & 1);
  return ((u64)max(field - 1, 0) << fraction_bits) + kept;  // the leading digit, and any carry, add to the field
}
INLINE u64 soft_pack(u64 sign, u64 digits, i32 exponent) {
  return (sign & SOFT_SIGN) | soft_nearest(digits, exponent, 52, 1023);
}

// The high and low words of 128 digits, shifted right and sticky.
INLINE ulong2 soft_shifted(ulong2 wide, i32 count) {
  if (count >= 128) return (ulong2)(0, (u64)((wide.x | wide.y) != 0));
  if (count >= 64) wide = (ulong2)(0, wide.x | (wide.y != 0));
  count &= 63;
  if (!count) return wide;
  return (ulong2)(wide.x >> count, wide.x << (64 - count) | wide.y >> count | (wide.y << (64 - count) != 0));
}

OUTLINED u64 soft_add(u64 first, u64 second) {
  bool in_order = soft_fabs(first) >= soft_fabs(second);
  u64 x = in_order ? first : second, y = in_order ? second : first;
  if (soft_is_nan(x)) return x | SOFT_NAN;
  if (x == (y ^ SOFT_SIGN)) return soft_fabs(x) == SOFT_INFINITY ? SOFT_NAN : 0;
  if (!soft_is_regular(x) || !soft_is_regular(y)) return x;
  i32 high, low;
  u64 large = soft_unpack(x, &high) >> 1, small = soft_unpack(y, &low) >> 1;
  i32 gap = min(high - low, 63);
  small = small >> gap | (small >> gap << gap != small);
  return soft_pack(x, (x ^ y) & SOFT_SIGN ? large - small : large + small, high + 1);
}
INLINE u64 soft_subtract(u64 x, u64 y) { return soft_add(x, soft_is_nan(y) ? y : y ^ SOFT_SIGN); }

// A product or quotient with an operand that is zero, infinite or NaN.
INLINE u64 soft_irregular(u64 x, u64 y, bool is_zero, bool is_infinite) {
  if (!soft_are_ordered(x, y)) return (soft_is_nan(x) ? x : y) | SOFT_NAN;
  return is_zero && is_infinite ? SOFT_NAN : soft_copysign(is_zero ? 0 : SOFT_INFINITY, x ^ y);
}

OUTLINED u64 soft_multiply(u64 x, u64 y) {
  u64 a = soft_fabs(x), b = soft_fabs(y);
  if (!soft_is_regular(x) || !soft_is_regular(y))
    return soft_irregular(x, y, !a || !b, a == SOFT_INFINITY || b == SOFT_INFINITY);
  i32 of_x, of_y;
  a = soft_unpack(x, &of_x), b = soft_unpack(y, &of_y);
  return soft_pack(x ^ y, mul_hi(a, b) | (a * b != 0), of_x + of_y + 64);
}

OUTLINED u64 soft_divide(u64 x, u64 y) {
  u64 a = soft_fabs(x), b = soft_fabs(y), quotient = 0;
  if (!soft_is_regular(x) || !soft_is_regular(y))
    return soft_irregular(x, y, !a || b == SOFT_INFINITY, a == SOFT_INFINITY || !b);
  i32 of_x, of_y;
  a = soft_unpack(x, &of_x) >> 1, b = soft_unpack(y, &of_y) >> 1;
  for (i32 k = 0; k < 56; k++) {
    quotient = quotient << 1 | (a >= b);
    a = (a >= b ? a - b : a) << 1;
  }
  return soft_pack(x ^ y, quotient << 1 | (a != 0), of_x - of_y - 56);
}

OUTLINED u64 soft_sqrt(u64 x) {
  if (soft_is_nan(x) || x > SOFT_SIGN) return soft_is_nan(x) ? x | SOFT_NAN : SOFT_NAN;
  if (!soft_is_regular(x)) return x;
  i32 exponent;
  u64 digits = soft_unpack(x, &exponent), root = 0, rest = 0;
  digits >>= exponent & 1;
  exponent += exponent & 1;
  for (i32 k = 0; k < 56; k++) {  // two of the digits give one of the root
    u64 trial = root << 2 | 1;
    rest = rest << 2 | digits >> 62;
    digits <<= 2;
    root = root << 1 | (rest >= trial);
    rest = rest >= trial ? rest - trial : rest;
  }
  return soft_pack(0, root << 1 | (rest != 0), exponent / 2 - 25);
}

OUTLINED u64 soft_fma(u64 x, u64 y, u64 z) {
  if (!soft_is_regular(x) || !soft_is_regular(y)) return soft_add(soft_multiply(x, y), z);
  if (!soft_is_regular(z)) return soft_fabs(z) ? soft_add(z, 0) : soft_multiply(x, y);
  i32 of_x, of_y, of_z;
  u64 a = soft_unpack(x, &of_x), b = soft_unpack(y, &of_y), c = soft_unpack(z, &of_z);
  i32 exponent = max(of_x + of_y, of_z - 64) + 1;  // which leaves room for a carry
  ulong2 p = soft_shifted((ulong2)(mul_hi(a, b), a * b), exponent - of_x - of_y);
  ulong2 q = soft_shifted((ulong2)(c, 0), exponent - of_z + 64);
  bool is_larger = p.x > q.x || (p.x == q.x && p.y > q.y);
  ulong2 large = is_larger ? p : q, small = is_larger ? q : p;
  u64 high = large.x + small.x + (large.y + small.y < small.y), low = large.y + small.y;
  if ((x ^ y ^ z) & SOFT_SIGN) high = large.x - small.x - (large.y < small.y), low = large.y - small.y;
  i32 excess = 64 - (i32)clz(high);
  u64 digits = soft_shifted((ulong2)(high, low), excess).y;
  return digits ? soft_pack(is_larger ? x ^ y : z, digits, exponent + excess) : 0;
}

INLINE u64 soft_trunc(u64 x) {
  i32 power = (i32)(soft_fabs(x) >> 52) - 1023;
  return power < 0 ? x & SOFT_SIGN : power >= 52 ? x : x >> (52 - power) << (52 - power);
}
INLINE u64 soft_floor(u64 x) {
  u64 whole = soft_trunc(x);
  return x & SOFT_SIGN && whole != x ? soft_subtract(whole, SOFT_ONE) : whole;
}
INLINE u64 soft_ceil(u64 x) { return soft_floor(x ^ SOFT_SIGN) ^ SOFT_SIGN; }
INLINE u64 soft_rint(u64 x) {
  if (soft_fabs(x) >= SOFT_ALL_WHOLE) return x;
  return soft_copysign(soft_subtract(soft_add(soft_fabs(x), SOFT_ALL_WHOLE), SOFT_ALL_WHOLE), x);
}

INLINE u64 soft_from_u(u64 n) { return soft_pack(0, n, 0); }
INLINE u64 soft_from_i(i64 n) { return soft_pack((u64)n, abs(n), 0); }
INLINE u64 soft_from_f(f32 narrow) {
  u64 magnitude = as_uint(narrow) & 0x7FFFFFFFu, sign = (u64)(as_uint(narrow) >> 31) << 63;
  if (magnitude >= 0x7F800000u) return sign | (magnitude > 0x7F800000u ? SOFT_NAN : SOFT_INFINITY) | magnitude << 29;
  if (!magnitude) return sign;
  i32 exponent;
  u64 digits = soft_digits(magnitude, 23, 127, &exponent);
  return soft_pack(sign, digits, exponent);
}
INLINE f32 soft_to_float(u64 x) {
  i32 exponent;
  u64 digits = soft_unpack(x, &exponent);
  u64 magnitude = soft_is_nan(x) ? (x >> 29 & 0x3FFFFFu) | 0x7FC00000u : soft_nearest(digits, exponent, 23, 127);
  return as_float((u32)(x >> 63 << 31 | magnitude));
}
// The whole part, wrapped. It must be below 2^64.
INLINE u64 soft_to_integer(u64 x) {
  i32 exponent;
  u64 digits = soft_unpack(x, &exponent), whole = exponent > -64 ? digits >> -exponent : 0;
  return x & SOFT_SIGN ? -whole : whole;
}
"""
