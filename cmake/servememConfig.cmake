# find_package(servemem) gives the targets servemem::servemem (shared) and servemem::static.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/servememTargets.cmake)
