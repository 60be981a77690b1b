find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp REQUIRED)

snugrt_component(import)
target_include_directories(snugrt_import SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
