find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp REQUIRED)
find_package(nlohmann_json REQUIRED)

snugrt_component(import)
target_link_libraries(snugrt_import PRIVATE nlohmann_json::nlohmann_json)
target_include_directories(snugrt_import SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
