http_uses = [change, gnutls, microhttpd, nettle, yajl]
http_sources = files(
  'admin.c',
  'auth.c',
  'body.c',
  'changes.c',
  'connection.c',
  'credentials.c',
  'dim.c',
  'flink.c',
  'http_loop.c',
  'intake.c',
  'json_body.c',
  'linger.c',
  'listener.c',
  'messages.c',
  'page.c',
  'query.c',
  'rejects.c',
  'reply.c',
  'request.c',
  'routes.c',
  'server.c',
  'slow.c',
  'status.c',
  'tables.c',
  'target.c',
  'tls.c',
  'writers.c',
)
subdir('page')
openapi_source = custom_target(
  input: '../../openapi.yaml', output: 'openapi_yaml.c', capture: true,
  command: [find_program('embed.sh'), 'openapi_yaml', '@INPUT@'])
http = declare_dependency(
  link_with: static_library('http', http_sources, openapi_source, include_directories: headers,
                            dependencies: http_uses),
  include_directories: headers,
  dependencies: http_uses)
