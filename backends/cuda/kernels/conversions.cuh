// Conversions between the types in which elements are stored and those in which kernels compute.
// They give the same bits as `convert` in backends/dtypes.py.

// Kernels are compiled to flush float32 denormals to zero, and a conversion has to keep them.
// Inline PTX is exempt from that option, and needs none of CUDA's headers.
#ifdef __CUDACC__  // any other compiler has to supply these
DEVICE double float_to_double(float value) {
  double result;
  asm("cvt.f64.f32 %0, %1;" : "=d"(result) : "f"(value));
  return result;
}

DEVICE float double_to_float(double value) {
  float result;
  asm("cvt.rn.f32.f64 %0, %1;" : "=f"(result) : "d"(value));
  return result;
}

DEVICE float half_to_float(unsigned short bits) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(bits));
  return result;
}

DEVICE unsigned short float_to_half(float value) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

DEVICE unsigned short double_to_half(double value) {
  unsigned short bits;
  asm("cvt.rn.f16.f64 %0, %1;" : "=h"(bits) : "d"(value));
  return bits;
}

DEVICE unsigned floats_to_bfloat16s(float low, float high) {
  unsigned bits;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
}
#endif

// A storage type that C++ lacks is a struct. `decode` gives its exact value in a built-in type, and
// `encode` rounds any built-in type to it.

struct Half {
  unsigned short bits;

  DEVICE float decode() const { return half_to_float(bits); }
  DEVICE static Half encode(float value) { return {float_to_half(value)}; }
  template <class Number>
  DEVICE static Half encode(Number value) { return {double_to_half(value)}; }
};

// The upper half of a float, by way of which it rounds every other type. Below compute
// capability 8.0, PTX has no conversion to it, so there it works on the bits.
struct BFloat16 {
  unsigned short bits;

  DEVICE float decode() const { return __int_as_float(unsigned(bits) << 16); }
  DEVICE static BFloat16 encode(float value) {
    if constexpr (__CUDA_ARCH__ >= 800) return {(unsigned short)floats_to_bfloat16s(value, 0)};
    const unsigned wide = __float_as_uint(value);
    // Adding just under half a unit, and 1 more to an odd number, rounds to nearest even. A NaN is
    // made quiet instead, since rounding its payload could give an infinity or a zero.
    const unsigned rounded = value != value ? wide | 0x400000 : wide + 0x7fff + (wide >> 16 & 1);
    return {(unsigned short)(rounded >> 16)};
  }
  DEVICE static BFloat16 encode(double value) { return encode(double_to_float(value)); }
  template <class Number>
  DEVICE static BFloat16 encode(Number value) { return encode(float(value)); }

  // Two neighbours, as the word that holds them in memory.
  DEVICE static unsigned encode_pair(float first, float second) {
    if constexpr (__CUDA_ARCH__ >= 800) return floats_to_bfloat16s(first, second);
    return encode(first).bits | unsigned(encode(second).bits) << 16;
  }
};

DEVICE float round_to_bfloat16(float value) { return BFloat16::encode(value).decode(); }

// Unlike C++'s bool, it may hold any byte.
struct Bool {
  unsigned char byte;

  DEVICE int decode() const { return byte != 0; }
  // It tests the bits, since a comparison would take a denormal for zero.
  DEVICE static Bool encode(float value) { return {__float_as_uint(value) << 1 != 0}; }
  template <class Number>
  DEVICE static Bool encode(Number value) { return {value != 0}; }
};

template <class First, class Second>
constexpr bool is_same = false;
template <class Type>
constexpr bool is_same<Type, Type> = true;
template <class Type>
constexpr bool is_float = is_same<Type, float> || is_same<Type, double>;

// The GPU would saturate. As on x86, NaN and values out of range give the lowest int64 or int32,
// and a narrower type takes the low bits of that int32.
template <class To, class Float>
DEVICE To truncate_to(Float value) {
  if constexpr (sizeof(To) == 8) return fabs(value) < Float(0x1p63) ? To(value) : To(1ull << 63);
  else return To(fabs(value) < Float(0x1p31) ? int(value) : int(1u << 31));
}

template <class To, class From>
DEVICE To convert(From value) {
  if constexpr (is_same<To, From>) return value;
  else if constexpr (__is_class(From)) return convert<To>(value.decode());
  else if constexpr (__is_class(To)) return To::encode(value);
  else if constexpr (!is_float<From>) return To(value);
  else if constexpr (is_same<To, double>) return float_to_double(value);
  else if constexpr (is_same<To, float>) return double_to_float(value);
  else return truncate_to<To>(value);
}
