#include "runtime/packer.h"

#include <algorithm>
#include <numeric>

#include "base/mapped_file.h"
#include "base/parallel.h"
#include "sym/shape.h"

namespace snugrt::runtime {
namespace {

void upload(std::span<const std::byte> bytes, std::byte* to, Device& device) {
  for_each_piece(bytes, [&](std::span<const std::byte> piece, std::size_t offset) {
    device.copy(to + offset, piece.data(), std::ssize(piece), nullptr);
  });
  device.synchronize(nullptr);
}

}  // namespace

Packer::Packer(Device& cpu, std::span<const engine::Weight> weights) : weights_(weights), workshop_(cpu, DeviceId{}) {}

void Packer::pack(const engine::Recipe& recipe, std::byte* to, Device& device) {
  if (!recipe.program) {
    upload((recipe.weights.empty() ? recipe.literal : *weights_[recipe.weights[0]].bytes).span(), to, device);
  } else if (device.is_host()) {
    compute(recipe, to);
  } else {
    const Tensor packed = compute(recipe, nullptr);
    upload({packed.as<std::byte>(), static_cast<std::size_t>(packed.bytes())}, to, device);
  }
  for (const int weight : recipe.weights) {
    release_pages(weights_[weight].bytes->span());
    check_unchanged(weights_[weight].bytes->span());
  }
}

int Packer::threads_for(std::span<const std::int64_t> sizes) {
  // What the threads hold at once stays a small part of the model, and bounded.
  constexpr std::int64_t kMostInHand = std::int64_t{384} << 20;
  const std::int64_t total = std::reduce(sizes.begin(), sizes.end());
  if (total == 0) return 1;
  const std::int64_t tensors_in_hand = std::min(total / 8, kMostInHand) / std::ranges::max(sizes);
  return static_cast<int>(std::clamp<std::int64_t>(tensors_in_hand, 1, threads_for_bytes(total)));
}

Executor& Packer::executor_for(const engine::Recipe& recipe) {
  const std::lock_guard lock(mutex_);
  std::unique_ptr<Executor>& executor = executors_[recipe.program.get()];
  if (!executor) {
    executor = std::make_unique<Executor>(recipe.program, workshop_, workshop_,
                                          Executor::Options{.owner = "packing weights", .record = false});
  }
  return *executor;
}

Tensor Packer::compute(const engine::Recipe& recipe, std::byte* host_destination) {
  const engine::Program& program = *recipe.program;
  const memory::Account account = workshop_.ledger().open_account("packing weights", "constants");
  std::vector<memory::Block> literals;
  std::vector<std::byte*> addresses;
  for (const engine::Recipe& constant : program.constants) {
    literals.push_back(workshop_.allocate_temporary(static_cast<std::int64_t>(constant.literal.size()), account));
    addresses.push_back(literals.back().data());
    upload(constant.literal.span(), addresses.back(), workshop_.device());
  }
  std::vector<Tensor> inputs;
  for (std::size_t i = 0; i < recipe.weights.size(); ++i) {
    inputs.emplace_back(const_cast<std::byte*>(weights_[recipe.weights[i]].bytes->data()), program.inputs[i].dtype,
                        sym::evaluate(program.inputs[i].shape, {}));
  }
  Tensor output;
  if (host_destination != nullptr) {
    output = Tensor(host_destination, program.outputs[0].dtype, sym::evaluate(program.outputs[0].shape, {}));
  }
  return executor_for(recipe).run(inputs, {.outputs = {&output, 1}}, {addresses})[0];
}

}  // namespace snugrt::runtime
