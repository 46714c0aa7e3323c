change_uses += cc.find_library('csv', has_headers: 'csv.h')
change_sources += files(
  'columns.c',
  'csv_rows.c',
  'infer.c',
  'json_rows.c',
  'load.c',
  'notation.c',
  'plan.c',
  'repeats.c',
  'source.c',
  'survey.c',
  'upload.c',
)
