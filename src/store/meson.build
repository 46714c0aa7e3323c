store_uses = [model, libpq, sqlite]
store_sources = files(
  'catalog.c',
  'catalog_read.c',
)
store = declare_dependency(
  link_with: static_library('store', store_sources, include_directories: headers,
                            dependencies: store_uses),
  include_directories: headers,
  dependencies: store_uses)
