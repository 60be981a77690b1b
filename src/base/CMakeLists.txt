find_package(nlohmann_json REQUIRED)

snugrt_component(base)
target_link_libraries(snugrt_base PRIVATE nlohmann_json::nlohmann_json)

file(GLOB_RECURSE all_sources CONFIGURE_DEPENDS ../../include/*.h ../*.h ../*.cc ../*.cuh ../*.fbs)
set(identity ${CMAKE_CURRENT_BINARY_DIR}/source_identity_generated.inc)
add_custom_command(OUTPUT ${identity} DEPENDS ${all_sources} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
                   COMMAND ${CMAKE_COMMAND} -DOUTPUT=${identity} -P cmake/source_identity.cmake)
target_sources(snugrt_base PRIVATE ${identity})

set_source_files_properties(hash.cc PROPERTIES COMPILE_OPTIONS -O3)
