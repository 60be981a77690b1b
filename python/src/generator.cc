#include "snugrt/generator.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"

namespace snugrt::python {
namespace {

using namespace nb::literals;

const GenerationResult& wait_for(const Generation& generation) {
  const Interruptible waiting;
  return generation.result();
}

Generator make_generator(const Path& folder, const CompileOptions& common, bool tensor_parallel) {
  return Generator(folder,
                   {LoadOptions(common), common.precision, tensor_parallel, common.tuning_seconds, common.dump_dir});
}

/// `changes` are the options that differ from the model's, each as JSON.
std::vector<Generation> submit(const Generator& generator, std::vector<Tokens> prompts,
                               const std::map<std::string, std::string>& changes) {
  GenerationConfig config = generator.defaults();
  for (const auto& [name, json] : changes) config.set(name, json);
  return generator.submit(std::move(prompts), config);
}

}  // namespace

void bind_generator(nb::module_& module) {
  const nb::call_guard<nb::gil_scoped_release> unlocked;
  nb::class_<Generation>(module, "Generation")
      .def("next", &Generation::next, nb::call_guard<Interruptible>())
      .def("done", &Generation::done)
      .def("cancel", &Generation::cancel)
      .def("tokens", [](const Generation& self) { return wait_for(self).tokens; })
      .def("reason", [](const Generation& self) { return name_of(wait_for(self).reason); })
      .def("logits", [](const Generation& self) {
        const std::vector<float>& logits = wait_for(self).logits;
        return nb::bytes(logits.data(), logits.size() * sizeof(float));
      });
  nb::class_<Generator>(module, "Generator")
      .def("submit", submit, "prompts"_a, "changes"_a, unlocked)
      .def("close", &Generator::close, unlocked)
      .def_prop_ro("device", [](const Generator& self) { return self.device().name(); })
      .def_prop_ro("vocabulary_size", &Generator::vocabulary_size)
      .def_prop_ro("rank", &Generator::rank)
      .def_prop_ro("ranks", &Generator::ranks);
  nb::class_<Tokenizer>(module, "Tokenizer")
      .def(
          "encode", [](const Tokenizer& self, const std::string& text) { return self.encode(text); }, unlocked)
      .def("decode", [](const Tokenizer& self, const Tokens& tokens) { return self.decode(tokens); });
  module.def("open_tokenizer", [](const Path& folder) { return open_tokenizer(folder); }, unlocked);
  module.def(
      "device_of_this_rank", [](const std::string& name) { return Generator::device_of_this_rank(name).name(); },
      unlocked);
  module.def("make_generator", make_generator, nb::call_guard<Interruptible>());
}

}  // namespace snugrt::python
