<?xml version="1.0" encoding="UTF-8"?>
<!-- Only names the jars: scripts/install-tools compiles the drivers with javac. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>ringmq</groupId>
  <artifactId>rocketmq-4-driver</artifactId>
  <version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-client</artifactId>
      <version>4.9.8</version>
    </dependency>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-acl</artifactId>
      <version>4.9.8</version>
    </dependency>
  </dependencies>
</project>
