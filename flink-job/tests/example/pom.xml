<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <parent>
    <groupId>io.tieout</groupId>
    <artifactId>tieout-flink-tests</artifactId>
    <version>0.2.0</version>
  </parent>

  <artifactId>tieout-flink-example-tests</artifactId>

  <dependencies>
    <dependency>
      <groupId>io.tieout</groupId>
      <artifactId>tieout-flink-test-kit</artifactId>
      <version>${project.version}</version>
    </dependency>
    <dependency>
      <groupId>io.tieout</groupId>
      <artifactId>tieout-flink-example</artifactId>
      <version>${project.version}</version>
    </dependency>
  </dependencies>

  <build>
    <plugins>
      <plugin>
        <artifactId>maven-surefire-plugin</artifactId>
        <configuration>
          <!-- The other tests run during the minute that OutageTest waits. -->
          <forkCount>2</forkCount>
        </configuration>
      </plugin>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
        <executions>
          <!-- What bench puts on the class path. -->
          <execution>
            <phase>package</phase>
            <goals>
              <goal>build-classpath</goal>
            </goals>
            <configuration>
              <outputFile>${project.build.directory}/classpath</outputFile>
            </configuration>
          </execution>
        </executions>
      </plugin>
    </plugins>
  </build>
</project>
