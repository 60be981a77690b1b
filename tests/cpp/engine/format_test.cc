// What engine files of format 1 rely on, beyond what those in tests/engines happen to use. Lists may only grow.

#include <gtest/gtest.h>

#include <string>

#include "engine/image.h"
#include "ir/primitives.h"

namespace snugrt {
namespace {

template <typename Enum>
bool counts_from_zero(std::initializer_list<Enum> values) {
  int expected = 0;
  for (const Enum value : values) {
    if (static_cast<int>(value) != expected++) return false;
  }
  return true;
}

TEST(Format, EnumerationsKeepTheirNumbers) {
  {
    using enum DType;
    EXPECT_TRUE(
        counts_from_zero({Bool, I8,       U8,         I16,    U16,        I32,    U32,    I64, U64, F16, BF16, F32,
                          F64,  F8E4M3FN, F8E4M3FNUZ, F8E5M2, F8E5M2FNUZ, F8E8M0, F4E2M1, I4,  U4,  I2,  U2}));
  }
  {
    using enum ir::Op;
    EXPECT_TRUE(counts_from_zero({Neg,        Abs,   Not,      Floor, Ceil,      Round, Trunc, Sqrt, Rsqrt, Exp,
                                  Expm1,      Log,   Log1p,    Erf,   Sigmoid,   Sin,   Cos,   Tan,  Asin,  Acos,
                                  Atan,       Sinh,  Cosh,     Tanh,  Asinh,     Acosh, Atanh, Add,  Sub,   Mul,
                                  Div,        Rem,   Pow,      Atan2, Min,       Max,   And,   Or,   Xor,   ShiftLeft,
                                  ShiftRight, Equal, NotEqual, Less,  LessEqual, Select}));
  }
  {
    using enum ir::Code;
    EXPECT_TRUE(counts_from_zero({Constant, Index, Load, Apply, Convert, Bitcast, Narrow, Bound, Accumulator}));
  }
  using enum sym::AtomKind;
  EXPECT_TRUE(counts_from_zero({Size, Integer, Loop, Data, FloorDiv, Mod, Min, Max}));
  EXPECT_TRUE(counts_from_zero({ir::KeyTable::None, ir::KeyTable::Spans, ir::KeyTable::Rows}));
}

TEST(Format, TheChecksumOfSeveralPiecesIsFixed) {
  EXPECT_EQ(engine::digest_of_contents(Bytes::own(std::vector<char>(20 << 20, 'w'))).hex(),
            "9c7a538a06a39f8fc4a3519d57871199");
}

}  // namespace
}  // namespace snugrt
