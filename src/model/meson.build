model_uses = [base, nettle, xxhash, yajl]
model_sources = files(
)
model = declare_dependency(
  link_with: static_library('model', model_sources, include_directories: headers,
                            dependencies: model_uses),
  include_directories: headers,
  dependencies: model_uses)
