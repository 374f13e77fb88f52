<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <parent>
    <groupId>io.tieout</groupId>
    <artifactId>tieout-flink-connector-tests</artifactId>
    <version>0.2.0</version>
  </parent>

  <artifactId>tieout-flink-2.2-tests</artifactId>

  <dependencies>
    <dependency>
      <groupId>io.tieout</groupId>
      <artifactId>tieout-flink-2.2</artifactId>
      <version>${project.version}</version>
    </dependency>
  </dependencies>
</project>
