// The names of ops/portable.h in OpenCL C. Those for tensors are in common.cl, and those for operations in step.cl.

#define NG_PORTABLE
#define NG_OUT_OF_LINE __attribute__((noinline))
#define NG_STRUCT(Name)     \
  typedef struct Name Name; \
  struct Name
#define NG_REF(Type) Type
#define NG_ANY(Type) Type
#define NG_TEMPLATE
#define NG_OF(Type) Type
#define NG_OVERLOAD(prefix, name) prefix##_##name
#define NG_GLOBAL global

typedef int Index;
typedef uint Bits;
typedef float4 Pack;
typedef int4 PackMask;

// Macros, so that they take vectors too. Unlike the built-in functions, they keep a NaN in their first argument.
#define lesser(a, b) ((b) < (a) ? (b) : (a))
#define greater(a, b) ((a) < (b) ? (b) : (a))
#define clamped(v, low, high) ((v) < (low) ? (low) : (v) > (high) ? (high) : (v))
#define logistic(v) (1 / (1 + exp(-(v))))

#define atanf atan
#define expf exp
#define expm1f expm1
#define floorf floor
#define inverse_sqrt rsqrt
#define is_finite isfinite
#define logf log
#define powf pow
#define sqrtf sqrt
#define tanhf tanh
