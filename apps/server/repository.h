#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <shared_mutex>

#include "errands.h"
#include "model.h"

namespace snugrt::server {

/// A folder of models in Triton's layout, and those of them that are loaded. Thread-safe.
class Repository {
 public:
  struct Entry {
    ModelId id;
    bool ready = false;
    std::string reason;  ///< Why it is not.
  };

  /// Loads the models that the options name, or all. One that fails is reported, and stops the server only if named.
  explicit Repository(const Options& options);

  /// The model stays loaded while `visit` runs, which must be brief. Throws Failure if there is none.
  void with_model(const ModelId& id, const std::function<void(Model&)>& visit) const;
  /// Likewise for each that matches. An empty name or version matches all.
  void for_each_model(const ModelId& id, const std::function<void(Model&)>& visit) const;
  std::vector<Entry> index() const;

  /// Loading again replaces the model without a gap; if that fails, the old one stays.
  void load(const std::string& name, const Client<Done>& client);
  /// The answer comes once the model's accepted requests have had theirs.
  void unload(const std::string& name, const Client<Done>& client);

 private:
  using Versions = std::vector<std::unique_ptr<Model>>;  ///< The latest last.

  std::vector<std::string> names() const;
  std::string folder_of(const std::string& name) const;
  const Versions& versions_of(const std::string& name) const;
  Versions read(const std::string& name);
  void load_now(const std::string& name);
  void replace(const std::string& name, Versions versions, std::string reason);
  void in_background(const std::function<void()>& change, const Client<Done>& client);

  const Options& options_;
  const std::string root_;
  Residency residency_;

  mutable std::shared_mutex mutex_;
  std::map<std::string, Versions> loaded_;
  std::map<std::string, std::string> reasons_;

  std::mutex change_mutex_;
  Errands changes_{64};  ///< Last, so that they end first.
};

}  // namespace snugrt::server
