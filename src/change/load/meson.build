change_sources += files()
