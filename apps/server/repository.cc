#include "repository.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "../common/shown_progress.h"

namespace snugrt::server {
namespace {

namespace fs = std::filesystem;

std::string root_of(const std::string& path) {
  require(fs::is_directory(path), "the repository '{}' is not a folder", path);
  return fs::canonical(path) / "";
}

/// A model may name other files, such as its external data, so no link below it may lead out.
void require_inside(const std::string& root, const std::string& folder) {
  const auto check = [&](const fs::path& path) {
    if (fs::is_symlink(path) && !fs::weakly_canonical(path).string().starts_with(root)) {
      refuse(Status::Forbidden, "'{}' links to a place outside the repository", path.string().substr(root.size()));
    }
  };
  check(folder);
  for (const auto& entry : fs::recursive_directory_iterator(folder, fs::directory_options::follow_directory_symlink)) {
    check(entry.path());
  }
}

/// The folders' names, the latest last.
std::vector<std::string> versions_in(const std::string& folder, const ModelConfig& config) {
  std::map<std::int64_t, std::string> found;
  for (const auto& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    const bool is_number = name.size() < 19 && name.find_first_not_of("0123456789") == std::string::npos;
    if (is_number && entry.is_directory()) found[std::stoll(name)] = name;
  }
  require(!found.empty(), "it has no version folder, such as 1/ with model.onnx in it");
  const std::set<std::int64_t> specific(config.specific_versions.begin(), config.specific_versions.end());
  for (const std::int64_t version : specific) require(found.contains(version), "it has no version {}", version);
  std::vector<std::string> chosen;
  std::size_t later = found.size();
  for (const auto& [version, name] : found) {
    if (specific.empty() ? --later < config.latest_versions : specific.contains(version)) chosen.push_back(name);
  }
  return chosen;
}

std::unique_ptr<Model> load_version(Source source) {
  const std::string folder = source.path + "/";
  if (!source.config.filename.empty()) {
    source.path = folder + source.config.filename;
  } else if (fs::exists(folder + "model.snug") || fs::exists(folder + "model.onnx")) {
    source.path = folder + (fs::exists(folder + "model.snug") ? "model.snug" : "model.onnx");
  } else {
    require(!fs::exists(folder + "model.plan"), "a TensorRT plan cannot be served: put its model.onnx in its place");
    require(fs::exists(folder + "config.json"), "version {} has no model.onnx, model.snug or config.json",
            source.id.version);
    return load_text_model(source);
  }
  // Triton keeps a model with external data in a folder of the model's name.
  if (fs::is_directory(source.path)) source.path += "/model.onnx";
  return load_engine_model(source);
}

}  // namespace

Repository::Repository(const Options& options) : options_(options), root_(root_of(options.repository)) {
  for (const std::string& name : options.models.empty() ? names() : options.models) {
    try {
      load_now(name);
    } catch (const Failure& failure) {
      if (!options.models.empty()) throw;
      note("{}", failure.what());
    }
  }
}

void Repository::with_model(const ModelId& id, const std::function<void(Model&)>& visit) const {
  const std::shared_lock lock(mutex_);
  const Versions& versions = versions_of(id.name);
  for (auto model = versions.rbegin(); model != versions.rend(); ++model) {
    if (id.version.empty() || id.version == (*model)->id().version) return visit(**model);
  }
  refuse(Status::NotFound, "version {} of '{}' is not loaded", id.version, id.name);
}

void Repository::for_each_model(const ModelId& id, const std::function<void(Model&)>& visit) const {
  if (!id.version.empty()) return with_model(id, visit);
  const std::shared_lock lock(mutex_);
  if (!id.name.empty()) versions_of(id.name);
  for (const auto& [name, versions] : loaded_) {
    for (const auto& model : versions) {
      if (id.name.empty() || id.name == name) visit(*model);
    }
  }
}

std::vector<Repository::Entry> Repository::index() const {
  const std::vector<std::string> on_disk = names();
  std::vector<Entry> entries;
  const std::shared_lock lock(mutex_);
  for (const auto& [name, versions] : loaded_) {
    for (const auto& model : versions) entries.push_back({model->id(), true});
  }
  for (const std::string& name : on_disk) {
    if (loaded_.contains(name)) continue;
    entries.push_back({{name}, false, reasons_.contains(name) ? reasons_.at(name) : "not loaded"});
  }
  return entries;
}

void Repository::load(const std::string& name, const Client<Done>& client) {
  in_background([this, name] { load_now(name); }, client);
}

void Repository::unload(const std::string& name, const Client<Done>& client) {
  in_background(
      [this, name] {
        if (!loaded_.contains(name)) folder_of(name);
        replace(name, {}, "unloaded");
        note("unloaded '{}'", name);
      },
      client);
}

std::vector<std::string> Repository::names() const {
  std::set<std::string> found;
  for (const auto& entry : fs::directory_iterator(root_)) {
    const std::string name = entry.path().filename();
    if (entry.is_directory() && !name.starts_with('.')) found.insert(name);
  }
  return {found.begin(), found.end()};
}

std::string Repository::folder_of(const std::string& name) const {
  if (std::ranges::count(names(), name) == 0) refuse(Status::NotFound, "the repository has no model '{}'", name);
  return root_ + name;
}

const Repository::Versions& Repository::versions_of(const std::string& name) const {
  if (const auto found = loaded_.find(name); found != loaded_.end()) return found->second;
  if (!reasons_.contains(name)) refuse(Status::NotFound, "no model '{}' is loaded", name);
  refuse(Status::NotFound, "no model '{}' is loaded: {}", name, reasons_.at(name));
}

Repository::Versions Repository::read(const std::string& name) {
  const std::string folder = root_ + name;
  require_inside(root_, folder);
  const ModelConfig config = read_config(folder, name);
  const apps::ShownProgress progress;
  Versions versions;
  for (const std::string& version : versions_in(folder, config)) {
    versions.push_back(load_version({{name, version}, folder + "/" + version, config, options_, residency_}));
  }
  return versions;
}

void Repository::load_now(const std::string& name) {
  folder_of(name);
  try {
    replace(name, read(name), "");
    note("loaded '{}'", name);
  } catch (const std::exception&) {
    const Failure failure = Failure::current();
    if (!loaded_.contains(name)) replace(name, {}, failure.what());
    refuse(failure.status(), "cannot load '{}': {}", name, failure.what());
  }
}

void Repository::replace(const std::string& name, Versions versions, std::string reason) {
  const std::unique_lock lock(mutex_);
  // The old versions leave in the argument, so they finish their requests after the lock has gone.
  loaded_[name].swap(versions);
  if (loaded_[name].empty()) loaded_.erase(name);
  reasons_[name] = std::move(reason);
}

void Repository::in_background(const std::function<void()>& change, const Client<Done>& client) {
  changes_.start([this, change, client] {
    try {
      const std::lock_guard lock(change_mutex_);
      change();
      client.succeed({});
    } catch (const std::exception&) {
      client.fail(Failure::current());
    }
  });
}

}  // namespace snugrt::server
