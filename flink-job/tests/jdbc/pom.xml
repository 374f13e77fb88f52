<?xml version="1.0" encoding="UTF-8"?>
<!-- Apart, so that the driver and the connector never share a class path. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <parent>
    <groupId>io.tieout</groupId>
    <artifactId>tieout-flink-tests</artifactId>
    <version>0.2.0</version>
  </parent>

  <artifactId>tieout-jdbc-tests</artifactId>

  <dependencies>
    <dependency>
      <groupId>io.tieout</groupId>
      <artifactId>tieout-flink-test-kit</artifactId>
      <version>${project.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.arrow</groupId>
      <artifactId>flight-sql-jdbc-driver</artifactId>
      <version>18.3.0</version>
      <scope>test</scope>
    </dependency>
  </dependencies>
</project>
