import java.io.File;
import java.io.FileOutputStream;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hdfs.MiniDFSCluster;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.server.MiniYARNCluster;

/** HDFS and YARN on loopback. It writes their settings into the folder that it is given, and runs until killed. */
public class MiniCluster {
    public static void main(String[] arguments) throws Exception {
        Configuration settings = new YarnConfiguration();
        settings.set(MiniDFSCluster.HDFS_MINIDFS_BASEDIR, arguments[0] + "/hdfs");
        settings.set("yarn.resourcemanager.bind-host", "127.0.0.1");
        settings.set("yarn.nodemanager.bind-host", "127.0.0.1");
        settings.set("yarn.minicluster.yarn.nodemanager.resource.memory-mb", "12288");
        settings.set("yarn.scheduler.capacity.maximum-am-resource-percent", "1");
        settings.set("yarn.scheduler.capacity.root.queues", "default");
        settings.set("yarn.scheduler.capacity.root.default.capacity", "100");
        settings.set("yarn.nodemanager.disk-health-checker.enable", "false");
        settings.set("yarn.nodemanager.user-home-dir", System.getProperty("user.home"));
        settings.set("yarn.minicluster.control-resource-monitoring", "true");
        settings.set("yarn.nodemanager.vmem-check-enabled", "false");
        new MiniDFSCluster.Builder(settings).build().waitActive();
        MiniYARNCluster yarn = new MiniYARNCluster("yarn", 1, 1, 1);
        yarn.init(settings);
        yarn.start();
        yarn.waitForNodeManagersToConnect(60_000);
        yarn.getConfig().unset("net.topology.node.switch.mapping.impl");  // a class that only this process has
        for (String name : new String[] {"core-site.xml", "yarn-site.xml"}) {
            try (FileOutputStream file = new FileOutputStream(new File(arguments[0], name))) {
                yarn.getConfig().writeXml(file);
            }
        }
        System.out.println("READY");
        Thread.sleep(Long.MAX_VALUE);
    }
}
