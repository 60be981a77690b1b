# snugrt::runtime loads and runs saved engines. It is the product's own objects, less the importers and the compiler.

set(objects)
foreach(component base sym engine memory runtime)
  list(APPEND objects $<TARGET_OBJECTS:snugrt_${component}>)
endforeach()
add_library(snugrt_runtime_only SHARED no_compiler.cc ${objects}
            "$<FILTER:$<TARGET_OBJECTS:snugrt_cpu>,INCLUDE,\\.dir/(\\./)?run/>"
            "$<FILTER:$<TARGET_OBJECTS:snugrt_cuda>,INCLUDE,\\.dir/(\\./)?run/>"
            "$<FILTER:$<TARGET_OBJECTS:snugrt_ir>,INCLUDE,/scalar_ops\\.cc>"
            "$<FILTER:$<TARGET_OBJECTS:snugrt_ops>,INCLUDE,/host_functions\\.cc>"
            "$<FILTER:$<TARGET_OBJECTS:snugrt_api>,INCLUDE,/(devices|engine|engine_state|instance|load|ports)\\.cc>")
target_include_directories(snugrt_runtime_only PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(snugrt_runtime_only PRIVATE fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(snugrt_runtime_only PROPERTIES OUTPUT_NAME snugrt_runtime LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
snugrt_publish(snugrt_runtime_only runtime)
