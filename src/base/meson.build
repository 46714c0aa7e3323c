base_uses = [jansson, libconfig, libevent, libm, threads, unistring]
base_sources = files(
  'arena.c',
  'buf.c',
  'clock.c',
  'edition.c',
  'error.c',
  'log.c',
  'log_line.c',
  'loop.c',
  'metrics.c',
  'metrics_process.c',
  'names.c',
  'settings.c',
  'settings_file.c',
  'settings_redis.c',
  'settings_types.c',
  'units.c',
  'ticker.c',
  'util.c',
)
base = declare_dependency(
  link_with: static_library('base', base_sources, include_directories: headers,
                            dependencies: base_uses),
  include_directories: headers,
  dependencies: base_uses)
