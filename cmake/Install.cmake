# What `cmake --install` lays out.
include(CMakePackageConfigHelpers)

add_custom_command(OUTPUT servemem.1 DEPENDS servemem scripts/make-man-page.sh VERBATIM
                   COMMAND sh ${PROJECT_SOURCE_DIR}/scripts/make-man-page.sh $<TARGET_FILE:servemem> servemem.1)
add_custom_target(man_page ALL DEPENDS servemem.1)

# The prefix is found from the file's own place, so that `cmake --install --prefix` and a moved tree both work.
set(pkgconfig_dir ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
file(RELATIVE_PATH pc_to_libdir ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH pc_to_includedir ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(JOIN LINKED_LDFLAGS " " private_libraries)
configure_file(cmake/servemem.pc.in servemem.pc @ONLY)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/servemem)
set_target_properties(servemem_shared PROPERTIES EXPORT_NAME servemem)
set_target_properties(servemem_static PROPERTIES EXPORT_NAME static)
write_basic_package_version_file(servememConfigVersion.cmake COMPATIBILITY AnyNewerVersion)

install(TARGETS servemem)
install(TARGETS servemem_shared servemem_static EXPORT servememTargets)
install(EXPORT servememTargets NAMESPACE servemem:: DESTINATION ${package_dir})
install(FILES cmake/servememConfig.cmake ${PROJECT_BINARY_DIR}/servememConfigVersion.cmake DESTINATION ${package_dir})
install(FILES ${PROJECT_BINARY_DIR}/servemem.pc DESTINATION ${pkgconfig_dir})
install(DIRECTORY include/servemem TYPE INCLUDE)
install(FILES ${PROJECT_BINARY_DIR}/servemem.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES completions/servemem.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME servemem)
install(FILES completions/_servemem DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/site-functions)
install(FILES completions/servemem.fish DESTINATION ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d)
install(FILES LICENSE NOTICE TYPE DOC)

# A library in a system folder is not found at run time until the loader's cache knows it.
install(CODE [[
  if("$ENV{DESTDIR}" STREQUAL "" AND CMAKE_INSTALL_PREFIX MATCHES "^/usr(/local)?/?$")
    execute_process(COMMAND ldconfig ERROR_QUIET)
  endif()]])
