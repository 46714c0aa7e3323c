change_sources += files('entry.c', 'feeds.c', 'ledger.c', 'rejects.c', 'retry.c', 'trim.c',
                        'watch.c')
change_uses += nettle
if rdkafka.found()
  change_sources += files('client.c', 'consumer.c', 'feed.c', 'keeper.c', 'lag.c')
  change_uses += rdkafka
else
  change_sources += files('no_kafka.c')
endif
