cache_uses = [store, hiredis]
cache_sources = files(
  'buckets.c',
  'connection.c',
  'entry.c',
  'epoch.c',
  'evictor.c',
  'keyspace.c',
  'link.c',
  'memory.c',
  'note.c',
  'protocol.c',
  'remote.c',
  'tracker.c',
)
cache = declare_dependency(
  link_with: static_library('cache', cache_sources, include_directories: headers,
                            dependencies: cache_uses),
  include_directories: headers,
  dependencies: cache_uses)
