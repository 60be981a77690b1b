if(NOT SNUGRT_BUILD_SERVER)
  return()
endif()

find_package(PkgConfig REQUIRED)
pkg_check_modules(server_libraries REQUIRED IMPORTED_TARGET grpc++ libmicrohttpd simdjson zlib)

# A module that only `snugrt serve` loads, so that no other command pays for these libraries.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(snugrt_server MODULE ${sources})
set_source_files_properties(json.cc PROPERTIES COMPILE_OPTIONS -O3)  # It reads and writes tensors value by value.
target_link_libraries(snugrt_server PRIVATE snugrt::snugrt fmt::fmt Threads::Threads PkgConfig::server_libraries)
target_link_options(snugrt_server PRIVATE LINKER:--as-needed LINKER:--no-undefined)
set_target_properties(snugrt_server PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
