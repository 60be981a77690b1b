find_path(PROTOZERO_INCLUDE_DIR protozero/varint.hpp REQUIRED)

snugrt_component(engine)
target_include_directories(snugrt_engine SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
