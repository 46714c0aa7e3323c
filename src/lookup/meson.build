lookup_uses = [cache, index]
lookup_sources = files(
  'answer.c',
  'chores.c',
  'evict.c',
  'evictions.c',
  'following.c',
  'lookup.c',
  'page.c',
  'parking.c',
  'pool.c',
  'question.c',
  'queue.c',
  'service.c',
  'service_status.c',
  'slot.c',
  'step_redis.c',
  'step_store.c',
  'step_wait.c',
  'steps.c',
  'trust.c',
  'warm.c',
  'verify.c',
)
lookup = declare_dependency(
  link_with: static_library('lookup', lookup_sources, include_directories: headers,
                            dependencies: lookup_uses),
  include_directories: headers,
  dependencies: lookup_uses)
