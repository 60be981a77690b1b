#include "cpu/emit/launch_builder.h"

namespace snugrt::cpu {

Parameter LaunchBuilder::parameter(const Expr& value) {
  const auto [entry, is_new] = parameters_.try_emplace(value, static_cast<Parameter>(launch_.parameters.size()));
  if (is_new) launch_.parameters.push_back(value);
  return entry->second;
}

std::int32_t LaunchBuilder::buffer(const compiler::Argument& argument) {
  std::int32_t position = 0;
  while (position < launch_.buffers.size() && launch_.buffers[position].buffer != argument.buffer) ++position;
  if (position == launch_.buffers.size()) launch_.buffers.push_back({argument.buffer, false});
  launch_.buffers[position].written |= argument.written;
  return position;
}

std::int32_t LaunchBuilder::workspace(const Expr& bytes) {
  return buffer({.buffer = emission_.workspace(bytes), .written = true});
}

engine::Step LaunchBuilder::finish(const Code& code) && {
  launch_.code = encode(code);
  return {std::move(launch_)};
}

}  // namespace snugrt::cpu
