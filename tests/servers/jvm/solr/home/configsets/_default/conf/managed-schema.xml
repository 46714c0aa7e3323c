<schema name="tests" version="1.7">
  <uniqueKey>id</uniqueKey>
  <fieldType name="string" class="solr.StrField" sortMissingLast="true"/>
  <fieldType name="plong" class="solr.LongPointField"/>
  <fieldType name="text_general" class="solr.TextField" multiValued="true">
    <analyzer><tokenizer name="standard"/><filter name="lowercase"/></analyzer>
  </fieldType>
  <field name="id" type="string" required="true"/>
  <field name="_version_" type="plong" indexed="false" stored="false"/>
  <field name="_root_" type="string" stored="false" docValues="false"/>
  <fieldType name="path" class="solr.NestPathField"/>
  <field name="_nest_path_" type="path"/>
  <dynamicField name="*_s" type="string"/>
  <dynamicField name="*_t" type="text_general" multiValued="false"/>
</schema>
