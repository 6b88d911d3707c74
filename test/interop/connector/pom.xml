<?xml version="1.0" encoding="UTF-8"?>
<!-- Spark's Kafka connector. Its version is that of pyspark in ../requirements.txt. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>millpond</groupId>
  <artifactId>spark-connector</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <dependencies>
    <dependency>
      <groupId>org.apache.spark</groupId>
      <artifactId>spark-sql-kafka-0-10_2.13</artifactId>
      <version>4.3.0</version>
      <exclusions>
        <!-- pyspark ships with these. -->
        <exclusion>
          <groupId>org.apache.hadoop</groupId>
          <artifactId>*</artifactId>
        </exclusion>
      </exclusions>
    </dependency>
  </dependencies>

  <build>
    <directory>../.tools/maven</directory>
  </build>
</project>
