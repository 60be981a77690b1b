find_package(nlohmann_json REQUIRED)

snugrt_component(base)
target_link_libraries(snugrt_base PRIVATE nlohmann_json::nlohmann_json)

# build_identity() reads the linker's hash of the code.
target_link_options(snugrt_base INTERFACE LINKER:--build-id=sha1)
set_source_files_properties(hash.cc PROPERTIES COMPILE_OPTIONS -O3)
