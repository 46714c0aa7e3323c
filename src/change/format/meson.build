change_sources += files(
  'canal.c',
  'connect.c',
  'debezium.c',
  'decoder.c',
  'flat.c',
  'format.c',
  'json.c',
  'maxwell.c',
  'mysql_type.c',
)
