change_sources += files(
  'applier.c',
  'evict.c',
  'keys.c',
  'layout.c',
  'plan.c',
  'route_table.c',
  'router.c',
  'schema.c',
  'steps.c',
  'targets.c',
  'writes.c',
)
