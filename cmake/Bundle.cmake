# Run at install time by Wheel.cmake. Each bundled library gets a name of its own, or the loader would confuse it with
# the copy that Python's ssl or sqlite3 module uses. libcurl keeps its file name, by which it is opened.
set(folder ${CMAKE_INSTALL_PREFIX}/servemem/lib)
file(MAKE_DIRECTORY ${folder})
file(GET_RUNTIME_DEPENDENCIES LIBRARIES ${library} ${curl} RESOLVED_DEPENDENCIES_VAR needed
     PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|resolv|gcc_s)\\.so")

function(bundle source name)
  file(REAL_PATH ${source} source)
  configure_file(${source} ${folder}/${name} COPYONLY FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ
                 GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
  execute_process(COMMAND ${strip} --strip-unneeded ${folder}/${name})
  execute_process(COMMAND ${patchelf} ${renames} ${folder}/${name} COMMAND_ERROR_IS_FATAL ANY)
  execute_process(COMMAND ${patchelf} --set-rpath $ORIGIN ${folder}/${name} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

set(renames "")
foreach(path ${needed})
  get_filename_component(name ${path} NAME)
  list(APPEND renames --replace-needed ${name} servemem-${name})
endforeach()

bundle(${command} servemem)
bundle(${library} libservemem.so.0)
bundle(${curl} libcurl.so.4)
foreach(path ${needed})
  get_filename_component(name ${path} NAME)
  bundle(${path} servemem-${name})
  execute_process(COMMAND ${patchelf} --set-soname servemem-${name} ${folder}/servemem-${name} COMMAND_ERROR_IS_FATAL ANY)
endforeach()
