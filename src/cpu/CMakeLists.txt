snugrt_component(cpu)

# Only Highway's headers are used: run/simd/dispatch.h picks the instruction set, so there is no library to ship.
find_path(SNUGRT_HIGHWAY_INCLUDE_DIR hwy/highway.h REQUIRED)
target_include_directories(snugrt_cpu SYSTEM PRIVATE ${SNUGRT_HIGHWAY_INCLUDE_DIR})

# The kernels run at full speed in every build type. The two math flags change no result; they let loops vectorise.
file(GLOB kernels CONFIGURE_DEPENDS run/*.cc)
file(GLOB vector_kernels CONFIGURE_DEPENDS run/simd/*.cc)
set_source_files_properties(${kernels} PROPERTIES COMPILE_OPTIONS -O2)
set_source_files_properties(${vector_kernels} PROPERTIES COMPILE_OPTIONS "-O3;-fno-math-errno;-fno-trapping-math")
