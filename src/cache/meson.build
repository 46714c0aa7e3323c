cache_uses = [store, hiredis] + (with_redis_tls ? [hiredis_ssl, openssl] : [])
cache_sources = files(
  'buckets.c',
  'client.c',
  'connection.c',
  'entry.c',
  'epoch.c',
  'evictor.c',
  'keyspace.c',
  'layout.c',
  'link.c',
  'memory.c',
  'note.c',
  'protocol.c',
  'remote.c',
  'scout.c',
  'tls.c',
  'tracker.c',
)
cache = declare_dependency(
  link_with: static_library('cache', cache_sources, include_directories: headers,
                            dependencies: cache_uses),
  include_directories: headers,
  dependencies: cache_uses)
