# Builds with Clang's sanitizers, for the `asan` and `tsan` presets.

# The runtime is a shared library, so that Python can preload it.
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libclang_rt.asan-x86_64.so OUTPUT_VARIABLE runtime
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
cmake_path(GET runtime PARENT_PATH sanitizer_runtimes)
add_compile_options(-fsanitize=${SNUGRT_SANITIZE})
add_link_options(-fsanitize=${SNUGRT_SANITIZE} -shared-libsan LINKER:-rpath,${sanitizer_runtimes})

# Parsing these would be half of the build's time.
set(common_headers <algorithm> <array> <atomic> <charconv> <chrono> <cmath> <filesystem> <functional> <map> <memory> <mutex>
                   <numeric> <optional> <set> <span> <string> <thread> <unordered_map> <variant> <vector> <fmt/core.h>)

# The targets must have the same options.
function(snugrt_share_headers first)
  target_precompile_headers(${first} PRIVATE ${common_headers})
  foreach(target IN LISTS ARGN)
    target_precompile_headers(${target} REUSE_FROM ${first})
  endforeach()
endfunction()

# Call it once the product's targets exist.
function(snugrt_instrument)
  set(readers snugrt_sym snugrt_base snugrt_ir snugrt_ops snugrt_import snugrt_engine snugrt_api)
  get_property(others GLOBAL PROPERTY snugrt_components)
  list(REMOVE_ITEM others ${readers} snugrt_memory)
  snugrt_share_headers(${readers})
  snugrt_share_headers(snugrt_memory ${others})
  snugrt_share_headers(snugrt_server)
  target_precompile_headers(snugrt_cli PRIVATE ${common_headers} <CLI/CLI.hpp> <nlohmann/json.hpp>)
  # Writing the type stub imports the module, which needs the runtime preloaded.
  set_target_properties(snugrt_python PROPERTIES EXCLUDE_FROM_ALL ON)
  if(SNUGRT_SANITIZE STREQUAL "thread")
    set_source_files_properties(apps/server/grpc.cc TARGET_DIRECTORY snugrt_server PROPERTIES COMPILE_DEFINITIONS SNUGRT_THREAD_SANITIZER)
  endif()
  if(SNUGRT_FUZZ)
    foreach(target IN LISTS readers ITEMS snugrt_server)
      target_compile_options(${target} PRIVATE -fsanitize=fuzzer-no-link)
    endforeach()
  endif()

  # Unrolled kernels take minutes to compile at a higher level, or with the checks that AddressSanitizer repeats.
  file(GLOB kernels src/cpu/run/*.cc)
  file(GLOB vector_kernels src/cpu/run/simd/*.cc)
  set_source_files_properties(${kernels} DIRECTORY src/cpu PROPERTIES COMPILE_OPTIONS "")
  set_source_files_properties(${vector_kernels} DIRECTORY src/cpu PROPERTIES COMPILE_OPTIONS
                              "-O1;-fno-sanitize=null,object-size,pointer-overflow;-fno-sanitize-address-use-after-scope")

  # A file with options of its own cannot share the headers.
  foreach(target IN LISTS readers others ITEMS snugrt_server)
    get_target_property(sources ${target} SOURCES)
    foreach(source IN LISTS sources)
      get_source_file_property(options ${source} TARGET_DIRECTORY ${target} COMPILE_OPTIONS)
      if(options)
        set_source_files_properties(${source} TARGET_DIRECTORY ${target} PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
      endif()
    endforeach()
  endforeach()
endfunction()
