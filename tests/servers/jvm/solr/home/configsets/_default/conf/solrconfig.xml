<!-- Solr's jars hold no _default configset. This one behaves like it where dimserve could tell: an
     update log, timed commits, and a chain that drops empty values and guesses types and fields. -->
<config>
  <luceneMatchVersion>9.12</luceneMatchVersion>
  <updateHandler>
    <updateLog/>
    <autoCommit><maxTime>15000</maxTime><openSearcher>false</openSearcher></autoCommit>
    <autoSoftCommit><maxTime>3000</maxTime></autoSoftCommit>
  </updateHandler>
  <query>
    <filterCache size="512"/>
    <queryResultCache size="512"/>
    <documentCache size="512"/>
  </query>
  <requestDispatcher><httpCaching never304="true"/></requestDispatcher>
  <requestHandler name="/select" class="solr.SearchHandler"/>
  <updateRequestProcessorChain name="guess" default="true">
    <processor class="solr.RemoveBlankFieldUpdateProcessorFactory"/>
    <processor class="solr.ParseBooleanFieldUpdateProcessorFactory"/>
    <processor class="solr.ParseLongFieldUpdateProcessorFactory"/>
    <processor class="solr.ParseDoubleFieldUpdateProcessorFactory"/>
    <processor class="solr.AddSchemaFieldsUpdateProcessorFactory">
      <str name="defaultFieldType">text_general</str>
    </processor>
    <processor class="solr.DistributedUpdateProcessorFactory"/>
    <processor class="solr.RunUpdateProcessorFactory"/>
  </updateRequestProcessorChain>
</config>
