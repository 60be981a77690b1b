#pragma once

#include <string>

namespace snugrt {

/// A library loaded at run time, and unloaded with this object. Failures throw Error.
class SharedLibrary {
 public:
  /// `advice` ends the message if the library cannot be loaded.
  SharedLibrary(std::string name, const char* advice);
  ~SharedLibrary();
  SharedLibrary(const SharedLibrary&) = delete;
  SharedLibrary& operator=(const SharedLibrary&) = delete;

  template <typename Function>
  Function* function(const char* name) const {
    return reinterpret_cast<Function*>(symbol(name));
  }

 private:
  void* symbol(const char* name) const;

  std::string name_;
  void* handle_;
};

}  // namespace snugrt
