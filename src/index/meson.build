index_uses = [store]
index_sources = files(
  'engine.c',
  'sync.c',
)
index = declare_dependency(
  link_with: static_library('index', index_sources, include_directories: headers,
                            dependencies: index_uses),
  include_directories: headers,
  dependencies: index_uses)
