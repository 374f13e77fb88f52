<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <parent>
    <groupId>io.tieout</groupId>
    <artifactId>tieout-flink-connector-parent</artifactId>
    <version>0.2.0</version>
  </parent>

  <artifactId>tieout-flink-1.20</artifactId>

  <properties>
    <flink.version>${flink1.version}</flink.version>
    <flink.kafka.version>${flink1.kafka.version}</flink.kafka.version>
  </properties>

  <build>
    <plugins>
      <plugin>
        <artifactId>maven-shade-plugin</artifactId>
      </plugin>
    </plugins>
  </build>
</project>
