http_uses = [lookup, microhttpd]
http_sources = files(
)
http = declare_dependency(
  link_with: static_library('http', http_sources, include_directories: headers,
                            dependencies: http_uses),
  include_directories: headers,
  dependencies: http_uses)
