#include "base/shared_library.h"

#include <dlfcn.h>

#include "base/error.h"

namespace snugrt {

SharedLibrary::SharedLibrary(std::string name, const char* advice)
    : name_(std::move(name)), handle_(dlopen(name_.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ == nullptr) fail("{}; {}", dlerror(), advice);
}

SharedLibrary::~SharedLibrary() { dlclose(handle_); }

void* SharedLibrary::symbol(const char* name) const {
  void* const address = dlsym(handle_, name);
  check(address != nullptr, "{} is too old: it lacks {}", name_, name);
  return address;
}

}  // namespace snugrt
