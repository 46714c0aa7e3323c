cli_sources = files(
  'check.c',
  'demo.c',
  'demo_tables.c',
  'main.c',
  'serve.c',
  'unfollow.c',
  'verify.c',
)
