# What a wheel holds beside the Python files: the command, the library, and every library that those load but glibc.
find_program(PATCHELF patchelf REQUIRED)
list(GET CURL_LINK_LIBRARIES 0 curl_library)
install(CODE "
  set(patchelf \"${PATCHELF}\")
  set(strip \"${CMAKE_STRIP}\")
  set(command \"$<TARGET_FILE:servemem>\")
  set(library \"$<TARGET_FILE:servemem_shared>\")
  set(curl \"${curl_library}\")
  include(\"${PROJECT_SOURCE_DIR}/cmake/Bundle.cmake\")")
