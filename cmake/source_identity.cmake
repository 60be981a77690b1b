# A script: writes to OUTPUT a string literal that differs whenever one of the library's sources does.

file(GLOB_RECURSE sources include/*.h src/*.h src/*.cc src/*.cuh src/*.fbs)
set(identity "")
foreach(source IN LISTS sources)
  file(SHA256 ${source} digest)
  string(SHA256 identity "${identity}${digest}")
endforeach()
file(WRITE ${OUTPUT} "\"${identity}\"\n")
