# Each folder under src/ is an object library, so that the shared library and the tests link the same objects.

find_program(SNUGRT_FLATC flatc REQUIRED)

# Makes snugrt_NAME from every .cc file under the current folder. A FlatBuffers schema X.fbs gives X_generated.h.
function(snugrt_component name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
  file(GLOB schemas CONFIGURE_DEPENDS *.fbs)
  foreach(schema IN LISTS schemas)
    cmake_path(GET schema STEM stem)
    add_custom_command(OUTPUT ${stem}_generated.h DEPENDS ${schema} COMMAND ${SNUGRT_FLATC} --cpp ${schema})
    list(APPEND sources ${CMAKE_CURRENT_BINARY_DIR}/${stem}_generated.h)
  endforeach()
  add_library(snugrt_${name} OBJECT ${sources})
  target_include_directories(snugrt_${name} PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src
                                                   ${PROJECT_BINARY_DIR}/src)
  target_link_libraries(snugrt_${name} PUBLIC fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})
  set_property(GLOBAL APPEND PROPERTY snugrt_components snugrt_${name})
endfunction()

# Offers a shared library to users as snugrt::NAME.
function(snugrt_publish target name)
  add_library(snugrt::${name} ALIAS ${target})
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name})
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_link_options(${target} PRIVATE LINKER:--no-undefined)
endfunction()

# Makes snugrt, the product, and snugrt_internal, a static library that also shows the internal headers.
function(snugrt_link_components)
  get_property(components GLOBAL PROPERTY snugrt_components)

  add_library(snugrt SHARED)
  target_link_libraries(snugrt PRIVATE ${components})
  snugrt_publish(snugrt snugrt)

  add_library(snugrt_internal STATIC EXCLUDE_FROM_ALL)
  target_link_libraries(snugrt_internal PUBLIC ${components})
endfunction()
