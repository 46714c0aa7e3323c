cache_uses = [store, hiredis]
cache_sources = files(
)
cache = declare_dependency(
  link_with: static_library('cache', cache_sources, include_directories: headers,
                            dependencies: cache_uses),
  include_directories: headers,
  dependencies: cache_uses)
