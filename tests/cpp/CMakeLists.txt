find_package(GTest REQUIRED)

# One executable for each folder, so that work on one part builds only its own tests.
file(GLOB suites CONFIGURE_DEPENDS LIST_DIRECTORIES true RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *)
foreach(suite IN LISTS suites)
  file(GLOB sources CONFIGURE_DEPENDS ${suite}/*.cc)
  if(sources)
    add_executable(${suite}_test ${sources})
    target_include_directories(${suite}_test PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
    target_link_libraries(${suite}_test PRIVATE snugrt_internal GTest::gtest_main)
    add_test(NAME ${suite} COMMAND ${suite}_test)
  endif()
endforeach()

# The CPU's kernels are compiled once for each instruction set; the suite above ran only the widest.
foreach(isa baseline avx2)
  add_test(NAME cpu_${isa} COMMAND cpu_test)
  set_tests_properties(cpu_${isa} PROPERTIES ENVIRONMENT "SNUGRT_CPU_ISA=${isa};SNUGRT_THREADS=5")
endforeach()
