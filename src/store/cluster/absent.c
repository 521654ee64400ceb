/* Built in place of the rest of the cluster under -DLOWLAND_STORE_CLUSTER=OFF. No cluster ever exists then. */
#include "base/error.h"
#include "store/cluster/cluster.h"

ll_status cluster_join(Service *service, const ClusterOptions *options, int stop_fd, ll_error *error) {
    (void)service, (void)options, (void)stop_fd;
    return ll_fail(error, LL_UNSUPPORTED,
                   "--etcd was left out of this build by LOWLAND_STORE_CLUSTER=OFF; build again without that option");
}

void cluster_leave(Cluster *cluster) { (void)cluster; }
int cluster_fd(const Cluster *cluster) { return (void)cluster, -1; }
void cluster_listen(Cluster *cluster) { (void)cluster; }
bool cluster_work(Cluster *cluster, uint64_t *due_ns) { return (void)cluster, (void)due_ns, false; }
void cluster_note_disk_job(Cluster *cluster) { (void)cluster; }
Progress cluster_handle(Handling *handling) { return handle_request(handling); }
void task_release(Task *task) { (void)task; }
ClusterReport cluster_report(Cluster *cluster) { return (void)cluster, (ClusterReport){0}; }
HostReport cluster_report_host(const Cluster *cluster, unsigned index) {
    return (void)cluster, (void)index, (HostReport){0};
}
