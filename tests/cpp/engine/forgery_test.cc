// Files whose checksums are right and whose contents are wrong.

#include <gtest/gtest.h>

#include <filesystem>

#include "engine/image.h"
#include "engine/program_codec.h"
#include "snugrt/error.h"

namespace snugrt::engine {
namespace {

Program reread(const Program& program) { return decode_program(encode(program).span(), /*weights=*/1); }

TEST(Forgery, AProgramThatNamesWhatItLacksIsRefused) {
  const Program sound{.symbols = {"n"},
                      .inputs = {{.shape = {sym::size_symbol(0)}}},
                      .buffers = {{BufferKind::Input}, {BufferKind::Constant}, {BufferKind::Scratch}},
                      .scratch_order = {2},
                      .constants = {{.weights = {0}}}};
  EXPECT_NO_THROW(reread(sound));
  for (const auto forge : std::initializer_list<void (*)(Program&)>{
           [](Program& p) { p.inputs[0].buffer = 3; },
           [](Program& p) { p.inputs[0].dtype = DType{200}; },
           [](Program& p) { p.inputs[0].shape[0] += 1; },
           [](Program& p) { p.symbols.clear(); },
           [](Program& p) { p.buffers[1].index = 1; },
           [](Program& p) { p.buffers[1].bytes = -1; },
           [](Program& p) { p.buffers[2].below = {-1}; },
           [](Program& p) { p.buffers[2].first_step = 1; },
           [](Program& p) { p.scratch_order = {3}; },
           [](Program& p) { p.constants[0].weights = {1}; },
           [](Program& p) { p.steps = {{Allocate{3}}}; },
           [](Program& p) { p.steps = {{While{1, {{Read{0, {1}}}}}}}; },
       }) {
    Program forged = sound;
    forge(forged);
    EXPECT_THROW(reread(forged), Error);
  }
}

TEST(Forgery, AProgramThatHoldsItselfOrNestsWithoutEndIsRefused) {
  const auto own = std::make_shared<Program>();
  own->constants = {{.program = own}};
  EXPECT_THROW(reread(*own), Error);
  own->constants.clear();

  for (int depth = 0; depth < 300; ++depth) own->steps = {{While{1, own->steps}}};
  EXPECT_THROW(reread(*own), Error);
}

TEST(Forgery, AWeightThatDoesNotFitItsShapeIsRefused) {
  const std::string path = testing::TempDir() + "forged" + std::to_string(getpid());
  const auto reread_with = [&](const Extents& shape) {
    Image image{.weights = {{.shape = shape, .bytes = Bytes::own(std::vector<float>(2))}}};
    seal(image.weights, /*recheck=*/false);
    write_image(path, image, /*with_weights=*/true, /*durable=*/false);
    read_image(path);
  };
  EXPECT_NO_THROW(reread_with({2}));
  for (const Extents& shape : {Extents{3}, Extents{-1, -2}, Extents{2, (1LL << 62) + 1}}) {
    EXPECT_THROW(reread_with(shape), Error);
  }
  std::filesystem::remove(path);
}

}  // namespace
}  // namespace snugrt::engine
