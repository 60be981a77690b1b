add_executable(snugrt_kernels case.cc fit.cc main.cc measure.cc trial.cc)
target_link_libraries(snugrt_kernels PRIVATE snugrt_internal)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS reference.cuh)
file(READ reference.cuh reference)
file(GENERATE OUTPUT reference_generated.inc CONTENT "R\"embedded(${reference})embedded\"")
target_include_directories(snugrt_kernels PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

add_test(NAME product_kernels COMMAND snugrt_kernels check cases=24 tactics=2)
set_tests_properties(product_kernels PROPERTIES SKIP_RETURN_CODE 77)
