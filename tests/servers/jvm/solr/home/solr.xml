<solr>
  <solrcloud>
    <str name="host">127.0.0.1</str>
    <int name="hostPort">${hostPort:0}</int>
    <str name="hostContext">solr</str>
  </solrcloud>
  <metrics enabled="false"/>
</solr>
