snugrt_component(cuda)

# Only the headers are needed: the driver and NVRTC are loaded at run time.
find_path(CUDA_HEADERS cuda.h PATH_SUFFIXES nvidia/cu13/include HINTS /usr/local/cuda/include REQUIRED)
find_path(NVRTC_HEADERS nvrtc.h PATH_SUFFIXES nvidia/cu13/include HINTS /usr/local/cuda/include REQUIRED)
target_include_directories(snugrt_cuda SYSTEM PUBLIC ${CUDA_HEADERS} ${NVRTC_HEADERS})

file(GLOB device_headers CONFIGURE_DEPENDS kernels/*.cuh)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${device_headers})
set(entries "")
foreach(header IN LISTS device_headers)
  cmake_path(GET header FILENAME name)
  file(READ ${header} text)
  string(APPEND entries "{\"${name}\", R\"embedded(${text})embedded\"},\n")
endforeach()
file(GENERATE OUTPUT device_headers_generated.inc CONTENT "${entries}")
