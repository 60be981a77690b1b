add_executable(snugrt_kernels case.cc fit.cc main.cc measure.cc trial.cc)
target_link_libraries(snugrt_kernels PRIVATE snugrt_internal)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS reference.cuh)
file(READ reference.cuh reference)
file(GENERATE OUTPUT reference_generated.inc CONTENT "R\"embedded(${reference})embedded\"")
target_include_directories(snugrt_kernels PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

set(seed 0)
foreach(target sm_80 sm_86 sm_89 sm_90a sm_120)
  math(EXPR seed "${seed} + 1")
  add_test(NAME product_kernels_compile_${target}
           COMMAND snugrt_kernels check cases=6 tactics=1 seed=${seed} target=${target} dump=${target})
endforeach()

add_test(NAME product_kernels_wgmma COMMAND snugrt_kernels check cases=24 tactics=2)
add_test(NAME product_kernels_patches COMMAND snugrt_kernels check cases=12 tactics=2 with=patches)
add_test(NAME product_kernels_thin COMMAND snugrt_kernels check cases=12 tactics=1 with=thin)
add_test(NAME product_kernels_mma COMMAND snugrt_kernels check cases=24 tactics=2 target=sm_90)
set_tests_properties(product_kernels_wgmma product_kernels_patches product_kernels_thin product_kernels_mma
                     PROPERTIES SKIP_RETURN_CODE 77)
