cli_sources = files(
  'check.c',
  'check_indexes.c',
  'demo.c',
  'demo_tables.c',
  'index.c',
  'load.c',
  'main.c',
  'progress.c',
  'reloader.c',
  'serve.c',
  'unfollow.c',
  'verify.c',
)
