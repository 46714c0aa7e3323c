<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>dimserve.tests</groupId>
  <artifactId>solr</artifactId>
  <version>0</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.solr</groupId>
      <artifactId>solr-test-framework</artifactId>
      <version>9.10.1</version>
    </dependency>
  </dependencies>
</project>
