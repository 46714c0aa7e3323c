change_uses = [lookup, jansson, libpq, xxhash, yajl]
change_sources = files(
  'follow/bookmark.c',
  'follow/control.c',
  'follow/coverage.c',
  'follow/follower.c',
  'follow/leader.c',
  'follow/pgoutput.c',
  'follow/primary.c',
  'follow/publication.c',
  'follow/relations.c',
  'follow/slot.c',
  'follow/stream.c',
  'follow/upkeep.c',
)
subdir('format')
subdir('apply')
subdir('feed')
subdir('load')
change = declare_dependency(
  link_with: static_library('change', change_sources, include_directories: headers,
                            dependencies: change_uses),
  include_directories: headers,
  dependencies: change_uses)
