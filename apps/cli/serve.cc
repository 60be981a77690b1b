// The command `serve`.

#include "serve.h"

#include <dlfcn.h>

#include "inputs.h"

namespace snugrt::cli {

ExitStatus serve_command(const Arguments& arguments, server::Options options) {
  void* const module = dlopen("libsnugrt_server.so", RTLD_NOW | RTLD_LOCAL);
  if (module == nullptr) throw Error(std::string("cannot load the server: ") + dlerror());
  options.compile = compile_options(arguments);
  options.json = arguments.json;
  prepare_device(arguments);
  reinterpret_cast<decltype(&snugrt_serve)>(dlsym(module, "snugrt_serve"))(options);
  return kSuccess;
}

}  // namespace snugrt::cli
