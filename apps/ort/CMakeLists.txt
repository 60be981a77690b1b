# The ONNX Runtime plugin. It needs only that project's headers, as its host hands it the functions.

if(NOT SNUGRT_BUILD_ORT)
  return()
endif()

set(SNUGRT_ONNXRUNTIME_INCLUDE_DIR ${CMAKE_CURRENT_BINARY_DIR}/onnxruntime/include/onnxruntime/core/session
    CACHE PATH "The folder of onnxruntime_cxx_api.h, 1.24 or later. By default it is downloaded")
if(NOT EXISTS ${SNUGRT_ONNXRUNTIME_INCLUDE_DIR})
  execute_process(COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/fetch_headers.py
                          ${CMAKE_CURRENT_BINARY_DIR}/onnxruntime COMMAND_ERROR_IS_FATAL ANY)
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(snugrt_ort MODULE ${sources})
target_include_directories(snugrt_ort SYSTEM PRIVATE ${SNUGRT_ONNXRUNTIME_INCLUDE_DIR} ${PROTOZERO_INCLUDE_DIR})
target_link_libraries(snugrt_ort PRIVATE snugrt::snugrt fmt::fmt)
# SnugRT's threads outlive a session, so unregistering the plugin must not unload the library.
target_link_options(snugrt_ort PRIVATE LINKER:-z,nodelete LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(snugrt_ort PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python/snugrt/lib)
