<!-- The jars of Hadoop's mini cluster, for Maven to fetch. Nothing is built. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>aangel</groupId>
  <artifactId>hadoop</artifactId>
  <version>0</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>org.apache.hadoop</groupId>
      <artifactId>hadoop-client-minicluster</artifactId>
      <version>3.5.0</version>
    </dependency>
  </dependencies>
</project>
