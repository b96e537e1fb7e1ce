//! `kubeletConfiguration`. The kubelet reads it only on a new machine, where a mistake is found late and dearly.

use serde_json::{Map, Value};

use super::check::At;
use crate::spec::suggestion;

/// A test for a type, its name, and the fields of `kubelet.config.k8s.io/v1beta1` that have it.
type FieldsOfType = (fn(&Value) -> bool, &'static str, &'static str);

const FIELDS: [FieldsOfType; 5] = [
    (
        Value::is_string,
        "text",
        "address apiVersion cgroupDriver cgroupRoot clusterDomain configMapAndSecretChangeDetectionStrategy \
         containerLogMaxSize containerLogMonitorInterval containerRuntimeEndpoint contentType cpuCFSQuotaPeriod \
         cpuManagerPolicy cpuManagerReconcilePeriod evictionPressureTransitionPeriod fileCheckFrequency hairpinMode \
         healthzBindAddress httpCheckFrequency imageMaximumGCAge imageMinimumGCAge \
         imagePullCredentialsVerificationPolicy imageServiceEndpoint kind kubeReservedCgroup kubeletCgroups \
         memoryManagerPolicy nodeStatusReportFrequency nodeStatusUpdateFrequency podCIDR podLogsDir \
         reservedSystemCPUs resolvConf runtimeRequestTimeout showHiddenMetricsForVersion shutdownGracePeriod \
         shutdownGracePeriodCriticalPods staticPodPath staticPodURL streamingConnectionIdleTimeout syncFrequency \
         systemCgroups systemReservedCgroup tlsCertFile tlsMinVersion tlsPrivateKeyFile topologyManagerPolicy \
         topologyManagerScope volumePluginDir volumeStatsAggPeriod",
    ),
    (
        Value::is_number,
        "a number",
        "containerLogMaxFiles containerLogMaxWorkers eventBurst eventRecordQPS evictionMaxPodGracePeriod healthzPort \
         imageGCHighThresholdPercent imageGCLowThresholdPercent iptablesDropBit iptablesMasqueradeBit kubeAPIBurst \
         kubeAPIQPS maxOpenFiles maxParallelImagePulls maxPods memoryThrottlingFactor nodeLeaseDurationSeconds \
         nodeStatusMaxImages oomScoreAdj podPidsLimit podsPerCore port readOnlyPort registryBurst registryPullQPS",
    ),
    (
        Value::is_boolean,
        "true or false",
        "cgroupsPerQOS cpuCFSQuota enableContentionProfiling enableControllerAttachDetach enableDebugFlagsHandler \
         enableDebuggingHandlers enableProfilingHandler enableServer enableSystemLogHandler enableSystemLogQuery \
         failCgroupV1 failSwapOn kernelMemcgNotification localStorageCapacityIsolation makeIPTablesUtilChains \
         mergeDefaultEvictionSettings protectKernelDefaults registerNode rotateCertificates runOnce seccompDefault \
         serializeImagePulls serverTLSBootstrap singleProcessOOMKill",
    ),
    (
        Value::is_array,
        "a list",
        "allowedUnsafeSysctls clusterDNS enforceNodeAllocatable preloadedImagesVerificationAllowlist \
         registerWithTaints reservedMemory shutdownGracePeriodByPodPriority tlsCipherSuites",
    ),
    (
        Value::is_object,
        "a mapping",
        "authentication authorization cpuManagerPolicyOptions crashLoopBackOff evictionHard evictionMinimumReclaim \
         evictionSoft evictionSoftGracePeriod featureGates kubeReserved logging memorySwap qosReserved \
         staticPodURLHeader systemReserved topologyManagerPolicyOptions tracing userNamespaces",
    ),
];

pub fn check(config: &Map<String, Value>, at: At) {
    for (name, value) in config {
        let at = at.key(name);
        match FIELDS.iter().find(|(.., names)| names.split(' ').any(|known| known == name)) {
            Some((has_type, type_name, _)) => {
                at.must(value.is_null() || has_type(value), format_args!("must be {type_name}"));
            }
            None if name == "providerID" => at.error("is set by the cloud controller, and cannot be given"),
            None => {
                let known = FIELDS.iter().flat_map(|(.., names)| names.split(' '));
                at.error(format_args!("is not a kubelet setting{}", suggestion(name, known)));
            }
        }
    }
}
