lookup_uses = [cache]
lookup_sources = files(
)
lookup = declare_dependency(
  link_with: static_library('lookup', lookup_sources, include_directories: headers,
                            dependencies: lookup_uses),
  include_directories: headers,
  dependencies: lookup_uses)
